"""Consistency asks whether a prediction survives a change of the attribute alone."""

import dataclasses
from typing import Any

import numpy as np

from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.consistency import measures, pairs
from vitspur.checks.consistency.pairs import Pairs
from vitspur.checks.context import Context
from vitspur.classifiers.base import AttentionMask
from vitspur.data.formats.folders import is_composed
from vitspur.display.gallery import Gallery, Tile, answer, log_confidence, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.results.arrays import Arrays

FLIPPED_PAIRS = 8
# The digits' two kinds of pair. Their pooled figure depends on `eval.recolourings`, so the report leaves it out.
DIGIT_PAIRS = {"random": "in other colours", "bw": "in black on white"}
COLUMNS = {
    "joint": "joint",
    "conditional": "conditional",
    "agreement": "agreement",
    "first_accuracy": "first right",
    "second_accuracy": "second right",
}


class Consistency(Check):
    name = "consistency"
    title = "Consistency"
    question = "Does it give the same answer for both images of each pair that you supply?"
    needs = "other_images"
    pictures = ("flipped_pairs",)

    def reason_to_skip(self, context: Context) -> str | None:
        if context.settings.pairs:
            return None
        if context.dataset.source.ink:
            return super().reason_to_skip(context)
        return "there are no pairs: set data.pairs"

    def read_inputs(self, context: Context) -> None:
        if context.settings.pairs or self.will_run(context):
            context.read(read_pairs)

    def describe_inputs(self, context: Context) -> list[str]:
        if context.settings.pairs or self.will_run(context):
            return [f"Pairs: {len(context.read(read_pairs).labels):,}"]
        return []

    def run(self, context: Context) -> Outcome:
        given = context.read(read_pairs)
        logits = logits_of_pairs(context)
        method = (
            f"{given.description}. Joint, the paper's figure: both right. Conditional: both right, among the "
            "pairs whose first image is right. Agreement: the same prediction, right or wrong."
        )
        return Outcome(
            measure(given, logits),
            about={"method": method, "paper": given.official},
            galleries={"flipped_pairs": _flipped(given, logits, context.classes)},
        )

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        if "bw" in record:
            parts = {name: record[name] for name in DIGIT_PAIRS}
            changes = ", and ".join(f"in {_changes(parts[name])} {how} ({name})" for name, how in DIGIT_PAIRS.items())
            joint = " and ".join(f"{part['joint']:.1%}" for part in parts.values())
        else:
            parts = {"all": record}
            if record.get("test_only"):
                parts["test only"] = record["test_only"]
            changes = f"in {_changes(record)}"
            joint = f"{record['joint']:.1%}"
        sentence = (
            f"Between the two images of a pair, which show the same object, the prediction changes {changes}. "
            f"Both are right in {joint}."
        )
        rows = [[name, f"{part['pairs']:,}", *(percent(part[key]) for key in COLUMNS)] for name, part in parts.items()]
        method = results["analyses"][self.name]["method"]
        table = Table(self.title, ["pairs", "count", *COLUMNS.values()], rows, notes=[method])
        return [Section(self.title, [sentence], self.pictures, [table])]


def read_pairs(context: Context) -> Pairs:
    settings = context.settings
    if not settings.pairs:
        return pairs.recoloured(context.dataset.source, settings.recolourings, context.progress)
    given = pairs.read(settings.pairs, context.dataset, settings.correct_labels, context.progress)
    context.fingerprints["data.pairs"] = given.fingerprint
    return dataclasses.replace(given, official=given.official and not is_composed(settings.pairs))


def logits_of_pairs(context: Context, mask: AttentionMask | None = None) -> np.ndarray:
    given = context.read(read_pairs)
    ids = given.images.ids

    def compute() -> Arrays:
        logits = context.classifier.logits(given.images, mask)
        return {"ids": ids, "logits": logits, "first": given.first, "second": given.second, "labels": given.labels}

    name = f"pairs_distance_{mask.distance}" if mask else "pairs"
    inputs = [given.fingerprint, ids.tolist(), mask.metric if mask else False]
    return context.arrays.remembered(name, inputs, compute)["logits"]


def measure(given: Pairs, logits: np.ndarray) -> dict[str, Any]:
    predicted = logits.argmax(axis=-1)
    return measures.with_variants(given.labels, predicted[given.first], predicted[given.second], given.variants)


def _changes(part: Results) -> str:
    return f"{1 - part['agreement']:.1%} of {part['pairs']:,} pairs"


def _flipped(given: Pairs, logits: np.ndarray, classes: tuple[str, ...]) -> Gallery:
    records = given.images.records
    predicted = logits.argmax(axis=-1)
    confidence = log_confidence(logits)
    flipped = np.flatnonzero(predicted[given.first] != predicted[given.second])
    surest = flipped[np.argsort(-(confidence[given.first] + confidence[given.second])[flipped], kind="stable")]
    # One for each first image, as a digit is in many pairs.
    _, firsts = np.unique(given.first[surest], return_index=True)
    shown = surest[np.sort(firsts)][:FLIPPED_PAIRS]
    tiles = []
    for pair in shown:
        rows = (given.first[pair], given.second[pair])
        pictures = [thumbnail(records[row].file) for row in rows]
        answers = [answer(logits[row], classes) for row in rows]
        tiles.append(Tile(pictures, answers, [records[row].id for row in rows], f"class {classes[given.labels[pair]]}"))
    return Gallery(f"The most confident pairs that flipped: {len(shown)} of {len(flipped):,}", tiles)
