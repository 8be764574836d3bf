"""Masked attention asks how much of the accuracy comes from patches that lie far apart."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.consistency import check as consistency
from vitspur.checks.consistency.check import DIGIT_PAIRS, Consistency
from vitspur.checks.context import Context
from vitspur.classifiers.base import AttentionMask
from vitspur.display.figures import MARKERS, MAX_CURVES, legend, short, tidy, worst
from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.results.arrays import Arrays
from vitspur.stats import metrics
from vitspur.stats.groups import groups_of

UNMASKED = "no mask"


class MaskedAttention(Check):
    name = "masked_attention"
    title = "Masked attention"
    question = "How much accuracy does a transformer lose if each patch sees only its neighbours?"
    needs = "masking"
    pictures = ("masked_attention",)

    def reason_to_skip(self, context: Context) -> str | None:
        if not context.settings.attention_distances:
            return "there are no distances: set eval.attention_distances"
        return super().reason_to_skip(context)

    def run(self, context: Context) -> Outcome:
        metric = context.settings.attention_metric
        distances = sorted(set(context.settings.attention_distances))
        record = {str(distance): _with_mask(context, AttentionMask(distance, metric)) for distance in distances}
        measured = "in a straight line" if metric == "euclidean" else "in rows and in columns"
        grid = context.classifier.grid
        method = (
            f"On the test split, in every layer, a patch attends only to the class token and to patches within the "
            f"distance, {measured}, on a grid of {grid} x {grid}. The class token attends to all. "
            "The model was trained without a mask. Consistency is joint."
        )
        return Outcome(record, about={"method": method, "metric": metric}, figures={self.name: _plot})

    def sections(self, results: Results) -> list[Section]:
        series = by_distance(results)
        distance, nearest = next(iter(series.items()))
        unmasked = series[UNMASKED]
        sentence = (
            f"With attention held to distance {distance}, the worst group is at {nearest['worst_group']:.1%} and the "
            f"average at {nearest['average']:.1%}, against {unmasked['worst_group']:.1%} and "
            f"{unmasked['average']:.1%} without a mask."
        )
        columns = {"average": "average", "worst_group": "worst group"} | _consistency_columns(series)
        *masked_rows, unmasked_row = (
            [name, *(percent(result[key]) for key in columns), result["worst_group_name"]]
            for name, result in series.items()
        )
        header = ["distance", *columns.values(), "the worst is"]
        method = results["analyses"][self.name]["method"]
        table = Table("Accuracy by attention distance", header, masked_rows, [unmasked_row], [method])
        return [Section(self.title, [sentence], self.pictures, [table])]


def by_distance(results: Results) -> dict[str, Any]:
    """Returns the test split's result at each distance, and last without a mask."""
    unmasked = results["splits"]["test"] | _joint_consistency(results["consistency"])
    return results["masked_attention"] | {UNMASKED: unmasked}


def _with_mask(context: Context, mask: AttentionMask) -> dict[str, Any]:
    test = context.dataset.images("test")

    def compute() -> Arrays:
        return {"ids": test.ids, "logits": context.classifier.logits(test, mask)}

    logits = context.arrays.remembered(f"test_distance_{mask.distance}", mask.metric, compute)["logits"]
    counts = context.classifier.counts(test, mask)
    accuracy = metrics.accuracy(logits, test.records, groups_of(context.dataset.source), counts)
    of_pairs = None
    if Consistency().will_run(context):
        of_pairs = consistency.measure(context.read(consistency.read_pairs), consistency.logits_of_pairs(context, mask))
    return accuracy | _joint_consistency(of_pairs)


def _joint_consistency(of_pairs: Results | None) -> dict[str, float | None]:
    if not of_pairs:
        return {"consistency": None}
    by_kind = {f"consistency_{name}": of_pairs[name]["joint"] for name in DIGIT_PAIRS if name in of_pairs}
    return {"consistency": of_pairs["joint"]} | by_kind


def _consistency_columns(series: Results) -> dict[str, str]:
    """Returns the keys to show, with their labels. The digits' kinds of pair stand apart if every row has them."""
    if all("consistency_bw" in result for result in series.values()):
        return {f"consistency_{name}": f"consistency, {name}" for name in DIGIT_PAIRS}
    if "consistency_bw" in series[UNMASKED]:
        return {"consistency": "consistency, random and bw pooled"}
    return {"consistency": "consistency"}


def _plot(results: Results) -> Figure:
    series = by_distance(results)
    groups = {name: group["accuracy"] for name, group in series[UNMASKED]["groups"].items() if group["count"]}
    title, groups = worst(groups, MAX_CURVES, float)
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    labels = [short(name) for name in groups]
    for marker, name in zip(MARKERS, groups, strict=False):
        axes.plot([result["groups"][name]["accuracy"] for result in series.values()], marker=marker, fillstyle="none")
    for (key, label), style in zip(_consistency_columns(series).items(), ("k.--", "k.:"), strict=False):
        if series[UNMASKED][key] is not None:
            axes.plot([result[key] for result in series.values()], style)
            labels.append(f"joint {label}")
    axes.set_xticks(range(len(series)), list(series))
    axes.set(xlabel="attention distance, in patches", ylabel="test accuracy", ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes.lines, labels, title)
    tidy(axes)
    return figure
