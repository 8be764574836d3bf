"""The plots of masked attention, OOD scores and epochs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur.report.figures import BLUE, MARKERS, MAX_CURVES, ORANGE, legend, short, tidy, worst
from vitspur.report.sections import SCORE_NAMES, UNMASKED, masked_series

SCORE_AXES = {"energy": "logsumexp of the logits", "max_softmax": "log-odds", "feature_distance": "minus the distance"}


def masked_attention(results: Mapping[str, Any]) -> Figure:
    series = masked_series(results)
    groups = {name: group["accuracy"] for name, group in series[UNMASKED]["groups"].items() if group["count"]}
    title, groups = worst(groups, MAX_CURVES, float)
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, labels = figure.subplots(), list(map(short, groups))
    for marker, name in zip(MARKERS, groups, strict=False):
        axes.plot([result["groups"][name]["accuracy"] for result in series.values()], marker=marker, fillstyle="none")
    if series[UNMASKED]["consistency"] is not None:
        axes.plot([result["consistency"] for result in series.values()], "k.--")
        labels.append("joint consistency")
    axes.set_xticks(range(len(series)), list(series))
    axes.set(xlabel="attention distance, in patches", ylabel="test accuracy", ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes.lines, labels, title)
    tidy(axes)
    return figure


def ood_scores(scores: Mapping[str, np.ndarray], results: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(results))
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        sides = scores[f"test_{name}"], scores[f"ood_{name}"]
        # In float32, since scores that differ by rounding alone cannot be cut into bins.
        low, high = (np.float32(end(np.concatenate(sides))) for end in (np.min, np.max))
        edges = np.linspace(*((low, high) if high > low else (low - 0.5, high + 0.5)), 31, dtype=np.float64)
        handles: list[Any] = [
            axes.stairs(
                np.histogram(side.astype(np.float32), edges)[0] / len(side), edges, fill=True, alpha=0.5, color=colour
            )
            for side, colour in zip(sides, (BLUE, ORANGE), strict=True)
        ]
        handles.append(axes.axvline(result["threshold"], color="black", linestyle="--", linewidth=1))
        axes.set_title(f"{SCORE_NAMES[name]}\nAUROC {result['auroc']:.1%}, FPR95 {result['fpr95']:.1%}", size=10)
        axes.set_xlabel(SCORE_AXES[name])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        tidy(axes)
    panels[0].set_ylabel("share of the images")
    figure.legend(handles, ["test", "OOD", "keeps 95% of test"], loc="outside lower center", ncols=3, frameon=False)
    return figure


def epochs(measured: Sequence[Mapping[str, Any]]) -> Figure:
    figure, labels = Figure(figsize=(9, 3.2), layout="constrained"), {}
    panels = figure.subplots(1, 2)
    for axes, measure in zip(panels, ("loss", "accuracy"), strict=True):
        for split, colour in (("train", BLUE), ("test", ORANGE)):
            for prefix, whose, style in (("", "all", "-"), ("minority_", "minority", "--")):
                values = [epoch[split][prefix + measure] for epoch in measured]
                if None not in values:
                    numbers, marker = [epoch["epoch"] for epoch in measured], "." * (len(values) < 20)
                    labels[f"{split}, {whose}"] = axes.plot(numbers, values, style + marker, color=colour)[0]
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        tidy(axes)
    panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, labels.values(), labels)
    return figure
