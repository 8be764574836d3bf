"""Accuracy by group is the main result: its tables, its finding, the predictions and the worst group's mistakes."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from vitspur.analysis import metrics
from vitspur.analysis.finding import finding
from vitspur.analysis.groups import SplitResult, groups_of
from vitspur.data.records import SPLITS
from vitspur.data.store import Dataset
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.predictors.base import Predictor
from vitspur.report import figures, predictions
from vitspur.report.gallery import Gallery, Tile, answer, log_confidence, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import accuracy_tables
from vitspur.workdir.arrays import ArrayFolder

MISTAKES = 12


class GroupAccuracy(Evaluator):
    name, title, pictures = "splits", "Groups", ("groups", "mistakes")

    def reason_to_skip(self) -> None:
        return None

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        source, groups, splits = self.dataset.source, groups_of(self.dataset.source), dict[str, Any]()
        found = Findings({"finding": None, "splits": splits})
        for split in filter(self.options.splits.__contains__, SPLITS):
            images = self.dataset.images(split)
            logits = predictor.logits(images)
            splits[split] = metrics.score(logits, images.records, groups)
            table = predictions.render(images.records, logits, source.classes, source.attributes)
            found.files[f"predictions/{split}.csv"] = table
        if splits:  # The last is test, or else the nearest thing to it.
            result = cast(SplitResult, splits[split])
            found.results["finding"] = finding(result, split, groups, source.attribute_name, source.model_labelled)
            found.figures["groups"] = lambda results: figures.group_accuracy(result, split)
            found.galleries["mistakes"] = _mistakes(self.dataset, split, logits, result["worst_group_name"])
        return found

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        flawless = [result["worst_group"] == 1 for result in results["splits"].values()][-1:]
        return [
            Section(cls.title, pictures=["groups"], tables=accuracy_tables(results)[::-1]),
            Section("Mistakes", pictures=["mistakes"], notes=["The worst group has none."] * any(flawless)),
        ]


def scalars(split: str, result: Mapping[str, Any]) -> dict[str, float]:
    """Returns a split's result under TensorBoard's tags."""
    values = {name: result[name] for name in ("loss", "average", "train_weighted_average", "group_mean", "worst_group")}
    values |= {f"group/{name}": group["accuracy"] for name, group in result["groups"].items()}
    # `train/` belongs to the training steps, which see crops and dropout.
    prefix = "train_set" if split == "train" else split
    return {f"{prefix}/{name}": value for name, value in values.items() if value is not None}


def _mistakes(dataset: Dataset, split: str, logits: np.ndarray, worst: str) -> Gallery:
    source, records = dataset.source, dataset.records(split)
    group = divmod(source.group_names.index(worst), len(source.attributes))
    wrong = [
        row
        for row, record in enumerate(records)
        if (record.label, record.attribute) == group and logits[row].argmax() != record.label
    ]
    shown = sorted(wrong, key=lambda row: -log_confidence(logits[row]))[:MISTAKES]
    tiles = [
        Tile([thumbnail(records[row].image)], [answer(logits[row], source.classes)], records[row].id) for row in shown
    ]
    return Gallery(
        f"The most confident mistakes on {worst}: {len(shown)} of {len(wrong):,}, with the prediction", tiles
    )
