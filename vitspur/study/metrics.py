"""A study's tables can show these figures of `results.json`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from vitspur.checks.consistency.check import DIGIT_PAIRS
from vitspur.checks.masked_attention import by_distance

# What one run has many values of, and the part of its results that goes with each.
AXES = {
    "distance": ("splits.test.", "consistency.joint", "consistency.random.joint", "consistency.bw.joint"),
    "epoch": ("epoch.",),
}


class Metric(NamedTuple):
    heading: str
    path: str
    panel: str = ""  # Metrics that name one are drawn in it together.

    @property
    def is_share(self) -> bool:
        return not self.path.endswith("loss")

    @property
    def lower_is_better(self) -> bool:
        return self.path.endswith(("loss", "fpr95"))

    @property
    def analysis(self) -> str:
        return self.path.partition(".")[0]

    def works_over(self, axis: str) -> bool:
        return self.path.startswith(AXES[axis]) if axis in AXES else self.analysis != "epoch"

    def value(self, results: Mapping[str, Any]) -> Any:
        value: Any = results
        for key in self.path.split("."):
            value = (value or {}).get(key)
        return value


METRICS = {
    "average": Metric("average", "splits.test.average"),
    "worst_group": Metric("worst group", "splits.test.worst_group"),
    "train_weighted_average": Metric("train-weighted average", "splits.test.train_weighted_average"),
    "group_mean": Metric("group mean", "splits.test.group_mean"),
    "val_average": Metric("val average", "splits.val.average"),
    "val_worst_group": Metric("val worst group", "splits.val.worst_group"),
    "train_average": Metric("train average", "splits.train.average"),
    "train_worst_group": Metric("train worst group", "splits.train.worst_group"),
    "consistency": Metric("joint consistency", "consistency.joint"),
    "consistency_conditional": Metric("conditional consistency", "consistency.conditional"),
    "consistency_agreement": Metric("agreement", "consistency.agreement"),
    "consistency_test_only": Metric("joint, test pairs", "consistency.test_only.joint"),
    "consistency_random": Metric("joint, random", "consistency.random.joint"),
    "consistency_bw": Metric("joint, BW", "consistency.bw.joint"),
    "accuracy_random": Metric("accuracy, random", "consistency.random.second_accuracy"),
    "accuracy_bw": Metric("accuracy, BW", "consistency.bw.second_accuracy"),
    "auroc": Metric("AUROC", "ood.energy.auroc"),
    "fpr95": Metric("FPR95", "ood.energy.fpr95"),
    "softmax_auroc": Metric("softmax AUROC", "ood.max_softmax.auroc"),
    "softmax_fpr95": Metric("softmax FPR95", "ood.max_softmax.fpr95"),
    "feature_auroc": Metric("feature AUROC", "ood.feature_distance.auroc"),
    "feature_fpr95": Metric("feature FPR95", "ood.feature_distance.fpr95"),
    "attention_on_object": Metric("attention on the object", "rollout.object.attention"),
    **{
        f"{split}_{whose}{measure}": Metric(
            f"{split} {whose.replace('_', ' ')}{measure}", f"epoch.{split}.{whose}{measure}", panel=measure
        )
        for measure in ("loss", "accuracy")
        for split in ("train", "test")
        for whose in ("", "minority_")
    },
}
WORST_GROUP_NAME = Metric("the worst is", "splits.test.worst_group_name")


def points(results: Mapping[str, Any], axis: str) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Yields each place on the axis, with results in which the metrics find their values there."""
    if axis == "distance" and results.get("masked_attention"):
        for distance, result in by_distance(results).items():
            apart = {name: {"joint": result.get(f"consistency_{name}")} for name in DIGIT_PAIRS}
            yield (
                {axis: distance},
                {"splits": {"test": result}, "consistency": {"joint": result["consistency"], **apart}},
            )
    elif axis == "epoch" and results.get("epochs"):
        yield from (({axis: epoch["epoch"]}, {"epoch": epoch}) for epoch in results["epochs"])
    elif axis not in AXES:
        yield {}, results
