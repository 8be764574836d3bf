"""A study's figure shows means over the seeds, with their standard deviations. It is drawn at its size in print."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vitspur.display.figures import BLUE, MARKERS, ORANGE, short, tidy

# In inches, as in a two-column paper. A figure that would be too tall for one column spans both.
COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.75
TALLEST_IN_A_COLUMN = 7
TALLEST = 40
LINE_HEIGHT = 0.14
POINTS = 8  # of all type
LABEL_LETTERS = 26
# Neighbours differ in lightness. In greyscale a series is also known by its marker and its dashes.
COLOURS = ("#000000", "#e69f00", BLUE, "#56b4e9", "#882255", "#009e73")
DASHES = ("-", "--", ":")  # With the eight markers, 24 series differ.


class Point(NamedTuple):
    x: Any
    mean: float
    deviation: float
    paper: float | None


class Panel(NamedTuple):
    title: str
    is_share: bool
    series: dict[str, list[Point]]


def plot(panels: Sequence[Panel], x_label: str) -> Figure:
    """Draws lines if there is an x axis, else a row for each series."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.series))
    with matplotlib.rc_context({"font.size": POINTS, "lines.linewidth": 1.2, "lines.markersize": 4}):
        return _lines(panels, names, x_label) if x_label else _dots(panels, names)


def _dots(panels: Sequence[Panel], names: Sequence[str]) -> Figure:
    labels = [textwrap.fill(short(name, 2 * LABEL_LETTERS), LABEL_LETTERS) for name in names]
    lines = max(label.count("\n") + 1 for label in labels)
    figure, all_axes = _layout(len(panels), 0.5 + (0.05 + LINE_HEIGHT * lines) * len(names), 0.25, share_y=True)
    handles = {}
    for axes, panel in zip(all_axes, panels, strict=True):
        for name, (point,) in panel.series.items():
            height = names.index(name)
            drawn = axes.errorbar(point.mean, height, xerr=point.deviation, fmt="o", color=BLUE, capsize=2)
            handles["mean ± deviation over seeds"] = drawn.lines[0]
            if point.paper is not None:
                handles["the paper"] = axes.plot(point.paper, height, "D", color=ORANGE, fillstyle="none")[0]
        low, high = axes.get_xlim()
        # At least ten points wide, lest noise look like a gap.
        margin = max(0, 0.1 - (high - low)) / 2
        axes.set(xlabel=panel.title, xlim=(max(low - margin, -0.01), min(high + margin, 1.01)))
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_yticks(range(len(names)), labels, parse_math=False)
        axes.set_ylim(len(names) - 0.5, -0.5)
    _legend(figure, handles, columns=2)
    return figure


def _lines(panels: Sequence[Panel], names: Sequence[str], x_label: str) -> Figure:
    labels = [short(name, 48) for name in names]
    columns = 2 if max(map(len, labels)) <= 18 else 1
    figure, all_axes = _layout(len(panels), 1.7, 0.3 + 0.17 * math.ceil(len(names) / columns), share_y=False)
    places = list(dict.fromkeys(point.x for panel in panels for points in panel.series.values() for point in points))
    numeric = all(isinstance(x, int | float) for x in places)
    styles = dict(zip(names, zip(*map(itertools.cycle, (COLOURS, MARKERS, DASHES)), strict=False), strict=False))
    handles = {}
    for axes, panel in zip(all_axes, panels, strict=True):
        for name, points in panel.series.items():
            xs, means, deviations = np.array(sorted((p.x if numeric else places.index(p.x), *p[1:3]) for p in points)).T
            colour, marker, dashes = styles[name]
            look = {"color": colour, "marker": marker, "linestyle": dashes, "markevery": math.ceil(len(xs) / 10)}
            handles[short(name, 48)] = axes.plot(xs, means, fillstyle="none", **look)[0]
            axes.fill_between(xs, means - deviations, means + deviations, color=colour, alpha=0.15, linewidth=0)
        if not numeric:
            ticks = [short(str(x), 14) for x in places]
            axes.set_xticks(range(len(places)), ticks, parse_math=False, rotation=40, ha="right")
        elif all(isinstance(x, int) for x in places):
            axes.xaxis.get_major_locator().set_params(integer=True)
        elif x_label == "learning rate" and min(places) > 0:
            axes.set_xscale("log")
        if panel.is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            low, high = axes.get_ylim()
            margin = 0.02 * (high - low)
            axes.set_ylim(max(low, -margin), min(high, 1 + margin))
        axes.set(xlabel=x_label, ylabel=panel.title)
    _legend(figure, handles, columns, "mean ± deviation over seeds")
    return figure


def _layout(count: int, panel_height: float, legend_height: float, share_y: bool) -> tuple[Figure, list[Any]]:
    """Returns a figure with `count` panels, one below the other if they fit a column."""
    fits_a_column = count == 1 or count * panel_height + legend_height <= TALLEST_IN_A_COLUMN
    across = 1 if fits_a_column else min(count, 3)
    down = math.ceil(count / across)
    size = (COLUMN_WIDTH if fits_a_column else PAGE_WIDTH, min(down * panel_height + legend_height, TALLEST))
    figure = Figure(figsize=size, layout="constrained")
    grid: list[Axes] = list(figure.subplots(down, across, sharey=share_y, squeeze=False).flat)
    for unused in grid[count:]:
        unused.remove()
    for axes in grid[:count]:
        tidy(axes)
        axes.tick_params(labelsize=POINTS)  # Ticks are made only as the figure is saved.
    return figure, grid[:count]


def _legend(figure: Figure, handles: dict[str, Any], columns: int, title: str = "") -> None:
    spacing: dict[str, Any] = {"handlelength": 2.6 if title else 1, "handletextpad": 0.5, "columnspacing": 1}
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "frameon": False}
    for text in figure.legend(list(handles.values()), list(handles), title=title, **place, **spacing).get_texts():
        text.set_parse_math(False)  # A dollar sign in a user's name starts no formula.
