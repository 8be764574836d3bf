"""Accuracy by group is the main result: its tables, its verdict, the predictions and the mistakes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.analysis import assessment, metrics
from vitspur.analysis.assessment import Answers
from vitspur.analysis.groups import by_group, groups_of
from vitspur.analysis.performance import OperatingPoint, performance
from vitspur.analysis.scored import Scored, units_of
from vitspur.data.records import SPLITS, Record, labels_and_attributes
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress
from vitspur.report import attributes, figures, mistakes, predictions
from vitspur.report.sections import Section
from vitspur.report.tables import accuracy_tables
from vitspur.workdir.arrays import ArrayFolder


class GroupAccuracy(Evaluator):
    name, title, pictures = "splits", "Groups", ("groups", "mistakes", "evidence", *attributes.FIGURES)

    def reason_to_skip(self) -> None:
        return None

    def read(self, will_run: bool, progress: Progress) -> None:
        self.point = OperatingPoint(self.options.positive_class, self.options.threshold)
        self.point.positive(self.dataset.source.classes)

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        source, groups, splits, answers = self.dataset.source, groups_of(self.dataset.source), dict[str, Any](), {}
        found = Findings({"verdict": None, "finding": None, "splits": splits, "attributes": {}})
        for split in filter(self.options.splits.__contains__, SPLITS):
            images = self.dataset.images(split)
            records, predicted = images.records, predictor.predicted(images)
            logits = None if "scores" in predictor.lacks else predictor.logits(images)  # A pass may show that it does.
            (labels, values), units = labels_and_attributes(records), units_of(records)
            scored = Scored(source.classes, labels, predicted, logits, units)
            answers[split] = Answers(scored, source.columns(records))
            loss = None if logits is None else metrics.loss(logits, labels)
            accuracy = by_group(scored, values, groups, predictor.counts(images))
            splits[split] = {**accuracy, "loss": loss, **performance(scored, self.point)}
            table = predictions.render(records, logits, source.classes, source.attributes, scored.predicted)
            found.files[f"predictions/{split}.csv"] = table
            found.files[f"analyses/attributes_{split}.csv"] = predictions.render_attributes(
                records, answers[split].columns
            )
            found.files[f"analyses/digests_{split}.csv"] = predictions.render_digests(records, images.digests)
        if source.skipped:
            found.files["skipped_rows.csv"] = predictions.render_skipped(source.skipped)
        if splits:  # The last is test, or else the nearest thing to it.
            training = source.in_split("train")
            in_training = labels_and_attributes(training)[0], source.columns(training)
            found.results |= assessment.assess(answers, splits[split], self.point, in_training)
            self._illustrate(found, split, records, answers[split])
        return found

    def _illustrate(self, found: Findings, split: str, records: Sequence[Record], answers: Answers) -> None:
        source, result = self.dataset.source, found.results["splits"][split]
        found.figures["groups"] = lambda results: figures.group_accuracy(result, split)
        found.figures |= attributes.plots(found.results)
        label, value = divmod(source.group_names.index(result["worst_group_name"]), len(source.attributes))
        members = (np.transpose(labels_and_attributes(records)) == (label, value)).all(axis=1)
        found.galleries["mistakes"] = mistakes.of_group(records, answers.scored, members, result["worst_group_name"])
        for name, attribute in list(found.results["attributes"].items())[:1]:
            if attribute["effect"] and attribute["effect"]["clear"]:
                (column,) = (column for column in answers.columns if column.name == name)
                found.galleries["evidence"] = mistakes.of_effect(records, answers.scored, column, attribute["effect"])

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        flawless = [result["worst_group"] == 1 for result in results["splits"].values()][-1:]
        return [
            Section(cls.title, pictures=["groups"], tables=accuracy_tables(results, attributes.MAX_ROWS)[::-1]),
            Section("Mistakes", pictures=["mistakes"], notes=["The worst group has none."] * any(flawless)),
        ]


def scalars(split: str, result: Mapping[str, Any]) -> dict[str, float]:
    """Returns a split's result under TensorBoard's tags."""
    values = {name: result[name] for name in ("loss", "average", "train_weighted_average", "group_mean", "worst_group")}
    values |= {f"group/{name}": group["accuracy"] for name, group in result["groups"].items()}
    # `train/` belongs to the training steps, which see crops and dropout.
    prefix = "train_set" if split == "train" else split
    return {f"{prefix}/{name}": value for name, value in values.items() if value is not None}
