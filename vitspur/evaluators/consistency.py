"""Consistency asks whether a prediction survives a change of the attribute alone."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur.analysis.consistency import with_variants
from vitspur.data.formats.folders import is_composed
from vitspur.data.probes import pairs
from vitspur.data.probes.pairs import Pairs
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.predictors.base import AttentionMask, Predictor
from vitspur.progress import Progress
from vitspur.report.gallery import Gallery, Tile, answer, log_confidence, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.workdir.arrays import ArrayFolder, Arrays

FLIPPED_PAIRS = 8
# The digits' two kinds of pair. Their pooled figure depends on `eval.recolourings`, so the report leaves it out.
APART = {"random": "in other colours", "bw": "in black on white"}


class Consistency(Evaluator):
    name, title, needs, pictures = "consistency", "Consistency", "other_images", ("flipped_pairs",)
    pairs: Pairs

    def reason_to_skip(self) -> str | None:
        if self.options.pairs:
            return None
        return super().reason_to_skip() if self.dataset.source.ink else "there are no pairs: set data.pairs"

    def read(self, will_run: bool, progress: Progress) -> None:
        if location := self.options.pairs:
            given = pairs.read(location, self.dataset, self.options.correct_labels, progress)
            self.pairs = dataclasses.replace(given, official=given.official and not is_composed(location))
            self.fingerprints["data.pairs"] = given.fingerprint
        elif will_run:
            self.pairs = pairs.recoloured(self.dataset.source, self.options.recolourings, progress)

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        result, logits = self.measure(predictor, stored, None)
        method = (
            f"{self.pairs.description}. Joint, the paper's figure: both right. Conditional: both right, among the "
            "pairs whose first image is right. Agreement: the same prediction, right or wrong."
        )
        flipped = {"flipped_pairs": _flipped(self.pairs, logits, self.dataset.source.classes)}
        return Findings({self.name: result}, {"method": method, "paper": self.pairs.official}, galleries=flipped)

    def measure(
        self, predictor: Predictor, stored: ArrayFolder, mask: AttentionMask | None
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the result and the logits of the pairs' images."""
        pairs, ids = self.pairs, self.pairs.images.ids

        def compute() -> Arrays:
            logits = predictor.logits(pairs.images, mask)
            return {"ids": ids, "logits": logits, "first": pairs.first, "second": pairs.second, "labels": pairs.labels}

        inputs = [pairs.fingerprint, ids.tolist(), mask.metric if mask else False]
        logits = stored.remembered(f"pairs_distance_{mask.distance}" if mask else "pairs", inputs, compute)["logits"]
        predicted = logits.argmax(axis=-1)
        return with_variants(pairs.labels, predicted[pairs.first], predicted[pairs.second], pairs.variants), logits

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        overall = results[cls.name]
        if "bw" in overall:
            parts = {name: overall[name] for name in APART}
            changes = ", and ".join(f"in {_changes(part)} {APART[name]} ({name})" for name, part in parts.items())
            joint = " and ".join(f"{part['joint']:.1%}" for part in parts.values())
        else:
            parts = {"all": overall} | ({"test only": overall["test_only"]} if overall.get("test_only") else {})
            changes, joint = f"in {_changes(overall)}", f"{overall['joint']:.1%}"
        finding = (
            f"Between the two images of a pair, which show the same object, the prediction changes {changes}. "
            f"Both are right in {joint}."
        )
        measures = ("joint", "conditional", "agreement", "first_accuracy", "second_accuracy")
        rows: list[Sequence[str]] = [
            [name, f"{part['pairs']:,}", *(percent(part[key]) for key in measures)] for name, part in parts.items()
        ]
        header = ["pairs", "count", "joint", "conditional", "agreement", "first right", "second right"]
        table = Table(cls.title, header, rows, [], [results["analyses"][cls.name]["method"]])
        return [Section(cls.title, finding, cls.pictures, [table])]


def _changes(part: Results) -> str:
    return f"{1 - part['agreement']:.1%} of {part['pairs']:,} pairs"


def _flipped(pairs: Pairs, logits: np.ndarray, classes: tuple[str, ...]) -> Gallery:
    records = pairs.images.records
    predicted, confidence = logits.argmax(axis=-1), log_confidence(logits)
    flipped = np.flatnonzero(predicted[pairs.first] != predicted[pairs.second])
    surest = flipped[np.argsort(-(confidence[pairs.first] + confidence[pairs.second])[flipped], kind="stable")]
    # One for each first image, as a digit is in many pairs.
    shown = surest[np.sort(np.unique(pairs.first[surest], return_index=True)[1])][:FLIPPED_PAIRS]
    tiles = []
    for pair in shown:
        rows = (pairs.first[pair], pairs.second[pair])
        said = [answer(logits[row], classes) for row in rows]
        caption = f"class {classes[pairs.labels[pair]]}"
        tiles.append(
            Tile([thumbnail(records[row].file) for row in rows], said, [records[row].id for row in rows], caption)
        )
    return Gallery(f"The most confident pairs that flipped: {len(shown)} of {len(flipped):,}", tiles)
