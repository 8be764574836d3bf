"""Which images and plots a run's report shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import log_softmax

from vitspur.analysis import rollout
from vitspur.data.pairs import Pairs
from vitspur.data.records import Record
from vitspur.data.store import Dataset
from vitspur.report import analysis_figures, figures
from vitspur.report.gallery import Gallery, Tile, heat_map, spotlight, thumbnail
from vitspur.report.repairs import SLICE_PICTURES
from vitspur.run.analyses import Found
from vitspur.run.arrays import Arrays
from vitspur.run.data import groups_of
from vitspur.run.evaluation import Evaluation
from vitspur.run.stepping import Outcome

NAMES = (
    "groups",
    "curves",
    "epochs",
    "masked_attention",
    "ood",
    "mistakes",
    "flipped_pairs",
    "attention",
    *SLICE_PICTURES,
)
MISTAKES, FLIPPED_PAIRS, SLICE_VIEWS = 12, 8, 4
TOP_PATCHES = (1, 5, 10)


def galleries(dataset: Dataset, outcome: Outcome, found: Found | None) -> dict[str, Gallery]:
    made = {"mistakes": _mistakes(dataset, outcome.headline)} if outcome.headline else {}
    if found and found.probes.pairs:
        made["flipped_pairs"] = _flipped(found.probes.pairs, found.arrays["consistency"], dataset.source.classes)
    if found and "rollout" in found.arrays:
        assert outcome.headline and outcome.headline.split == "test"
        made["attention"] = _attention(dataset, found.arrays["rollout"], outcome.headline.logits)
    for number, sides in enumerate(found.slices.pictured if found and found.slices else ()):
        made[SLICE_PICTURES[number]] = _slice(number + 1, *sides, dataset.source.classes)
    return {name: gallery for name, gallery in made.items() if gallery.tiles}


def plots(
    results: Mapping[str, Any], dataset: Dataset, outcome: Outcome, found: Found | None, shown: Mapping[str, Gallery]
) -> Iterator[tuple[str, Figure]]:
    if outcome.headline:
        yield "groups", figures.group_accuracy(outcome.headline.result, outcome.headline.split)
    yield "curves", figures.curves(outcome.history, groups_of(dataset.source).names)
    if results["epochs"]:
        yield "epochs", analysis_figures.epochs(results["epochs"])
    if found and results["masked_attention"]:
        yield "masked_attention", analysis_figures.masked_attention(results)
    if found and results["ood"]:
        yield "ood", analysis_figures.ood_scores(found.arrays["ood"], results["ood"])
    for name, gallery in shown.items():
        yield name, gallery.figure()


def _mistakes(dataset: Dataset, evaluation: Evaluation) -> Gallery:
    source, records, logits = dataset.source, dataset.records(evaluation.split), evaluation.logits
    worst = evaluation.result["worst_group_name"]
    group = divmod(groups_of(source).names.index(worst), len(source.attributes))
    wrong = [
        row
        for row, record in enumerate(records)
        if (record.label, record.attribute) == group and logits[row].argmax() != record.label
    ]
    shown = sorted(wrong, key=lambda row: -_log_confidence(logits[row]))[:MISTAKES]
    tiles = [
        Tile([thumbnail(records[row].image)], [_said(logits[row], source.classes)], records[row].id) for row in shown
    ]
    return Gallery(
        f"The most confident mistakes on {worst}: {len(shown)} of {len(wrong):,}, with the prediction", tiles
    )


def _flipped(pairs: Pairs, arrays: Arrays, classes: tuple[str, ...]) -> Gallery:
    logits, records = arrays["logits"], pairs.images.records
    predicted, confidence = logits.argmax(axis=-1), _log_confidence(logits)
    flipped = np.flatnonzero(predicted[pairs.first] != predicted[pairs.second])
    surest = flipped[np.argsort(-(confidence[pairs.first] + confidence[pairs.second])[flipped], kind="stable")]
    # One for each first image, as a digit is in many pairs.
    shown = surest[np.sort(np.unique(pairs.first[surest], return_index=True)[1])][:FLIPPED_PAIRS]
    tiles = []
    for pair in shown:
        rows = (pairs.first[pair], pairs.second[pair])
        said = [_said(logits[row], classes) for row in rows]
        caption = f"class {classes[pairs.labels[pair]]}"
        tiles.append(Tile([thumbnail(records[row].image) for row in rows], said, records[rows[1]].id, caption))
    return Gallery(f"The most confident pairs that flipped: {len(shown)} of {len(flipped):,}", tiles)


def _attention(dataset: Dataset, arrays: Arrays, logits: np.ndarray) -> Gallery:
    source, records, tiles = dataset.source, dataset.records("test"), []
    names = np.reshape(groups_of(source).names, (len(source.classes), -1))
    for row, flow in zip(arrays["rows"], arrays["rollout"], strict=True):
        record, picture = records[row], thumbnail(records[row].image)
        views = [picture, heat_map(picture, np.asarray(rollout.class_token_map(flow)))]
        views += [spotlight(picture, rollout.top_patches(flow, count)) for count in TOP_PATCHES]
        labels = [_said(logits[row], source.classes), "class token", *(f"top {count}" for count in TOP_PATCHES)]
        tiles.append(Tile(views, labels, record.id, str(names[record.label, record.attribute])))
    title = "Test images drawn at random from the groups: the class token's map, and every patch's top patches, lit"
    return Gallery(title, tiles)


def _slice(number: int, inside: Sequence[Record], rest: Sequence[Record], classes: tuple[str, ...]) -> Gallery:
    shown = min(len(inside), len(rest))
    views, tiles = min(shown, SLICE_VIEWS), []
    for start in range(0, shown - views + 1, views):
        for caption, side in (("in the slice", inside), ("the rest of the class", rest)):
            row = side[start : start + views]
            tiles.append(Tile([thumbnail(r.image) for r in row], [""] * views, ", ".join(r.id for r in row), caption))
    return Gallery(f"Slice {number}, of class {classes[inside[0].label]}: validation images drawn at random", tiles)


def _log_confidence(logits: np.ndarray) -> np.ndarray:
    return log_softmax(logits.astype(np.float64), axis=-1).max(axis=-1)


def _said(logits: np.ndarray, classes: tuple[str, ...]) -> str:
    return f"{classes[logits.argmax()]}, {np.exp(_log_confidence(logits)):.0%}"
