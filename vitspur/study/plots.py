"""A study's figure shows means over the seeds, with their standard deviations."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vitspur.display.figures import BLUE, MARKERS, ORANGE, legend, short, tidy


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
    return _lines(panels, names, x_label) if x_label else _dots(panels, names)


def _dots(panels: Sequence[Panel], names: Sequence[str]) -> Figure:
    figure = Figure(figsize=(max(6, 2 + 1.9 * len(panels)), min(1.3 + 0.3 * len(names), 40)), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    handles = {}
    for axes, panel in zip(row, panels, strict=True):
        for name, (point,) in panel.series.items():
            height = names.index(name)
            drawn = axes.errorbar(point.mean, height, xerr=point.deviation, fmt="o", color=BLUE, clip_on=False)
            handles["mean ± deviation over seeds"] = drawn.lines[0]
            if point.paper is not None:
                handles["the paper"] = axes.plot(point.paper, height, "D", color=ORANGE, fillstyle="none")[0]
        axes.set(xlabel=panel.title, xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])
        axes.set_xticks(np.linspace(0, 1, 11), minor=True)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        tidy(axes)
    row[0].set_yticks(range(len(names)), [short(name, 48) for name in names], parse_math=False)
    row[0].set_ylim(len(names) - 0.5, -0.5)
    legend(figure, handles.values(), handles, below=True)
    return figure


def _lines(panels: Sequence[Panel], names: Sequence[str], x_label: str) -> Figure:
    figure = Figure(figsize=(2.5 + 3.3 * len(panels), max(3.2, min(0.25 * len(names), 40))), layout="constrained")
    places = list(dict.fromkeys(point.x for panel in panels for points in panel.series.values() for point in points))
    numeric = all(isinstance(x, int | float) for x in places)
    handles = {}
    styles = dict(zip(names, zip(itertools.count(), itertools.cycle(MARKERS)), strict=False))
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for name, points in panel.series.items():
            xs, means, deviations = np.array(sorted((p.x if numeric else places.index(p.x), *p[1:3]) for p in points)).T
            colour = f"C{styles[name][0]}"
            marker = styles[name][1] if len(points) < 20 else ""
            handles[name] = axes.plot(xs, means, marker=marker, fillstyle="none", color=colour)[0]
            axes.fill_between(xs, means - deviations, means + deviations, color=colour, alpha=0.15, linewidth=0)
        if not numeric:
            labels = [short(str(x), 14) for x in places]
            axes.set_xticks(range(len(places)), labels, parse_math=False, rotation=40, ha="right")
        elif all(isinstance(x, int) for x in places):
            axes.xaxis.get_major_locator().set_params(integer=True)
        if panel.is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            low, high = axes.get_ylim()
            margin = 0.02 * (high - low)
            axes.set_ylim(max(low, -margin), min(high, 1 + margin))
        axes.set(xlabel=x_label, ylabel=panel.title)
        tidy(axes)
    legend(figure, handles.values(), [short(name, 48) for name in handles], "mean ± deviation")
    return figure
