"""A plot of each group's accuracy, with its interval."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vitspur.display.figures import BLUE, ORANGE, short, tidy, worst

MAX_ROWS = 30  # With more groups, it shows the worst.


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
