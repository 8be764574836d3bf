"""Masked attention asks how much of the accuracy comes from patches that lie far apart."""

from collections.abc import Sequence
from typing import Any, cast

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vitspur.analysis import metrics
from vitspur.analysis.groups import groups_of
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.evaluators.consistency import APART, Consistency
from vitspur.predictors.base import AttentionMask, Predictor
from vitspur.report.figures import MARKERS, MAX_CURVES, legend, short, tidy, worst
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.workdir.arrays import ArrayFolder, Arrays

UNMASKED = "no mask"


class MaskedAttention(Evaluator):
    name, title, needs, pictures = "masked_attention", "Masked attention", "masking", ("masked_attention",)

    def reason_to_skip(self) -> str | None:
        if not self.options.attention_distances:
            return "there are no distances: set eval.attention_distances"
        return super().reason_to_skip()

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        metric, distances = self.options.attention_metric, sorted(set(self.options.attention_distances))
        results = {
            str(distance): self._at(AttentionMask(distance, metric), predictor, stored) for distance in distances
        }
        apart = "in a straight line" if metric == "euclidean" else "in rows and in columns"
        method = (
            f"On the test split, in every layer, a patch attends only to the class token and to patches within the "
            f"distance, {apart}, on a grid of {predictor.grid} x {predictor.grid}. The class token attends to all. "
            "The model was trained without a mask. Consistency is joint."
        )
        return Findings({self.name: results}, {"method": method, "metric": metric}, {self.name: plot})

    def _at(self, mask: AttentionMask, predictor: Predictor, stored: ArrayFolder) -> dict[str, Any]:
        test, groups = self.dataset.images("test"), groups_of(self.dataset.source)

        def compute() -> Arrays:
            return {"ids": test.ids, "logits": predictor.logits(test, mask)}

        logits = stored.remembered(f"test_distance_{mask.distance}", mask.metric, compute)["logits"]
        result = metrics.accuracy(logits, test.records, groups, predictor.counts(test, mask))
        pairs = cast(Consistency | None, self.earlier.get(Consistency.name))
        return {**result, **_joint(pairs.measure(predictor, stored, mask)[0] if pairs else None)}

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        series = masked_series(results)
        columns = {"average": "average", "worst_group": "worst group"} | _consistencies(series)
        rows: list[Sequence[str]] = [
            [name, *(percent(result[key]) for key in columns), result["worst_group_name"]]
            for name, result in series.items()
        ]
        distance, nearest = next(iter(series.items()))
        finding = (
            f"With attention held to distance {distance}, the worst group is at {nearest['worst_group']:.1%} and the "
            f"average at {nearest['average']:.1%}, against {series[UNMASKED]['worst_group']:.1%} and "
            f"{series[UNMASKED]['average']:.1%} without a mask."
        )
        header, method = ["distance", *columns.values(), "the worst is"], results["analyses"][cls.name]["method"]
        table = Table("Accuracy by attention distance", header, rows[:-1], rows[-1:], [method])
        return [Section(cls.title, finding, cls.pictures, [table])]


def masked_series(results: Results) -> dict[str, Any]:
    """Returns the test split's result by distance, and last without a mask."""
    return results["masked_attention"] | {UNMASKED: results["splits"]["test"] | _joint(results["consistency"])}


def _joint(consistency: Results | None) -> dict[str, float | None]:
    apart = {f"consistency_{name}": consistency[name]["joint"] for name in APART if consistency and name in consistency}
    return {"consistency": consistency["joint"] if consistency else None} | apart


def _consistencies(series: Results) -> dict[str, str]:
    """Returns the keys to show, with their labels. Older results have the digits' pooled figure alone."""
    if all("consistency_bw" in result for result in series.values()):
        return {f"consistency_{name}": f"consistency, {name}" for name in APART}
    return {"consistency": "consistency" + ", random and bw pooled" * ("consistency_bw" in series[UNMASKED])}


def plot(results: Results) -> Figure:
    series = masked_series(results)
    groups = {name: group["accuracy"] for name, group in series[UNMASKED]["groups"].items() if group["count"]}
    title, groups = worst(groups, MAX_CURVES, float)
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, labels = figure.subplots(), list(map(short, groups))
    for marker, name in zip(MARKERS, groups, strict=False):
        axes.plot([result["groups"][name]["accuracy"] for result in series.values()], marker=marker, fillstyle="none")
    for (key, label), style in zip(_consistencies(series).items(), ("k.--", "k.:"), strict=False):
        if series[UNMASKED][key] is not None:
            axes.plot([result[key] for result in series.values()], style)
            labels.append(f"joint {label}")
    axes.set_xticks(range(len(series)), list(series))
    axes.set(xlabel="attention distance, in patches", ylabel="test accuracy", ylim=(-0.04, 1.04))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes.lines, labels, title)
    tidy(axes)
    return figure
