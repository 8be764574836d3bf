"""A plot of a run's training loss, and of each group's accuracy on validation."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur.display.figures import BLUE, MARKERS, MAX_CURVES, legend, short, tidy, worst
from vitspur.results.history import History, curve


def plot(history: History, group_names: Sequence[str]) -> Figure:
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
