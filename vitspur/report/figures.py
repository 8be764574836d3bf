"""This module draws a run's accuracy and curves, and has what all figures share."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur import files
from vitspur.buckets import Location
from vitspur.report import fonts
from vitspur.report.history import History, curve

BLUE, ORANGE = "#0072b2", "#d55e00"
MARKERS = "os^Dv<>p"
# With more groups than these, a figure shows the worst.
MAX_ROWS, MAX_CURVES = 30, 8


def group_accuracy(result: Mapping[str, Any], split: str) -> Figure:
    groups = {name: group for name, group in result["groups"].items() if group["count"]}
    title, groups = worst(groups, MAX_ROWS, lambda group: group["accuracy"])
    figure = Figure(figsize=(7, 1 + 0.4 * len(groups)), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title)
    for row, (name, group) in enumerate(groups.items()):
        colour = ORANGE if name == result["worst_group_name"] else BLUE
        axes.plot(group["interval"], [row, row], color=colour, clip_on=False)
        axes.plot(group["accuracy"], row, "o", color=colour, clip_on=False)
    labels = [f"{short(name)} (n = {group['count']:,})" for name, group in groups.items()]
    axes.set_yticks(range(len(groups)), labels, parse_math=False)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(groups) - 0.5, -0.5), xlabel=f"{split} accuracy, with 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes)
    return figure


def curves(history: History, group_names: Sequence[str]) -> Figure:
    by_group = {name: points for name in group_names if (points := curve(history, f"val/group/{name}"))}
    title, by_group = worst(by_group, MAX_CURVES, lambda points: points[max(points)])
    figure = Figure(figsize=(9 if by_group else 5, 3.2), layout="constrained")
    panels = figure.subplots(1, 2 if by_group else 1, squeeze=False, sharex=True)[0]
    loss = curve(history, "train/loss")
    panels[0].plot(list(loss), list(loss.values()), color=BLUE, linewidth=1, marker="." if len(loss) < 20 else "")
    panels[0].set(ylabel="training loss", ylim=(0, None), xlim=(0, None))
    if by_group:
        for marker, points in zip(MARKERS, by_group.values(), strict=False):
            # Open markers of different shapes, since groups often coincide at 0 or 100%.
            panels[1].plot(list(points), list(points.values()), marker=marker, fillstyle="none")
        panels[1].set(ylabel="validation accuracy", ylim=(-0.04, 1.04))
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
        legend(figure, panels[1].lines, map(short, by_group), title)
    for axes in panels:
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        tidy(axes)
    return figure


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def legend(figure: Figure, handles: Iterable[Any], labels: Iterable[str], title: str = "", below: bool = False) -> None:
    """Adds a legend outside the plots. A dollar sign in a user's name starts no formula."""
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": 2} if below else {"loc": "outside right upper"}
    for text in figure.legend(list(handles), list(labels), title=title, frameon=False, **place).get_texts():
        text.set_parse_math(False)


def short(name: str, limit: int = 36) -> str:
    """Shortens a label that would squeeze the plot. The middle goes, as both class and attribute must show."""
    return fonts.legible(name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}")


def worst(groups: dict[str, Any], limit: int, accuracy: Callable[[Any], float]) -> tuple[str, dict[str, Any]]:
    """Returns a title that says what was left out, and the groups to draw."""
    if len(groups) <= limit:
        return "", groups
    lowest = sorted(groups.items(), key=lambda item: accuracy(item[1]))[:limit]
    return f"worst {limit} of {len(groups):,} groups", dict(lowest)


def render(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    fonts.use_fallbacks(figure)
    # TrueType, as many publishers refuse matplotlib's Type 3 fonts. No date, so that a figure's bytes repeat.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, dpi=200, metadata={"CreationDate": None})
    return buffer.getvalue()


def save(figure: Figure, folder: Location, name: str) -> bytes:
    """Writes the figure as PNG and PDF, and returns the PNG."""
    png = render(figure, "png")
    figure.set_layout_engine("none")  # It is laid out now.
    files.write_atomically(folder / f"{name}.png", png)
    files.write_atomically(folder / f"{name}.pdf", render(figure, "pdf"))
    return png


def remove(folder: Location, name: str) -> None:
    for suffix in ("png", "pdf"):
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)
