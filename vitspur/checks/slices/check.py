"""Slices are the parts of a class on which the model does worse, found without any attribute."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.names.check import Names
from vitspur.checks.slices import discovery
from vitspur.checks.slices.discovery import LEAST_IN_CLASS, Slice
from vitspur.data import splitting
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record
from vitspur.display.gallery import Gallery, Tile, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.errors import first_few
from vitspur.stats.groups import group_result
from vitspur.stats.heads import Sample, Standardiser

LEVEL = 0.05  # for all the slices together
PICTURES = 8  # of each side of a slice
VIEWS = 4  # in a row
MOST_ROWS = 20
METHOD = (
    "A slice is the part of a class that lies where its failures do, among the model's features. Slices are found on "
    "validation and ranked by the margin gap there, with each image placed by a slice that was found without it. "
    "Accuracies are on {split}; a gap is clear by Fisher's test at 5% over all the slices. Every model has harder "
    "images, so a slice is a shortcut only if its pictures share something that should not decide the class. "
    "slices.csv has each class's first slice, model-labelled. If it is a shortcut, correct the table and give it as "
    "refit.groups; a refit on a slice that is merely hard can cost accuracy."
)


class Slices(Check):
    """Slices are found and ranked on validation. The test split only measures them."""

    name = "slices"
    title = "Slices"
    question = "Do its mistakes on validation images form clusters?"
    needs = "features"
    pictures = ("slice_1", "slice_2", "slice_3", "slice_4")

    def is_asked_for(self, context: Context) -> bool:
        wish = context.settings.slices
        return wish == "on" or (wish == "auto" and not context.dataset.source.has_attribute)

    def reason_to_skip(self, context: Context) -> str | None:
        if len(_too_small(context)) < len(context.classes):
            return None
        if _has_only_test_images(context):
            return f"no class has {2 * LEAST_IN_CLASS} images"
        return f"no class has {LEAST_IN_CLASS} validation images"

    def announce(self, context: Context) -> None:
        for images in context.read(_splits).values():
            context.classifier.expect(images, "features")

    def run(self, context: Context) -> Outcome:
        classifier = context.classifier
        splits = context.read(_splits)
        judged = "test" if "test" in context.settings.splits else "val"
        samples = {
            split: classifier.labelled_features(splits[split]) for split in ("train", "val", judged) if split in splits
        }
        logits = {split: classifier.logits(splits[split]) for split in ("val", judged)}
        standardise = Standardiser.of(samples.get("train", samples["val"]).features)
        slices = discovery.discover(samples["val"], logits["val"], standardise, context.settings.seed)

        entries = []
        for part in slices:
            entry = _entry(part, context.classes[part.label], samples, logits, len(slices))
            entries.append(entry | {"names": _names(context, part, {split: samples[split] for split in logits})})
        record = {"judged_on": judged, "not_searched": _too_small(context), "found": entries}
        galleries = {
            picture: _gallery(number, part, splits["val"].records, context.classes[part.label])
            for number, (picture, part) in enumerate(zip(self.pictures, slices, strict=False), start=1)
        }
        return Outcome(record, galleries=galleries, drafts={"slices.csv": _table(context, slices)})

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        split = record["judged_on"]
        numbered = list(enumerate(record["found"], start=1))
        notes = [METHOD.format(split=split)]
        if "audit" in results:
            notes.append("In an audit, a random half of the images stands for validation, and the other half for test.")
        if any("units" in result for result in results["splits"].values()):
            notes.append("Each unit counts with one image.")
        if len(numbered) > MOST_ROWS:
            notes.append(f"results.json has all {len(numbered):,} slices.")
        if record["not_searched"]:
            notes.append(f"Not searched, for too few validation images: {first_few(record['not_searched'])}.")
        header = ["slice", "margin gap", "share of training", "in the slice", "in the rest", "the gap is"]
        rows = [_row(number, entry, split) for number, entry in numbered[:MOST_ROWS]]
        clear = (_sentence(number, entry, split) for number, entry in numbered if entry["clearly_worse"])
        sentence = next(clear, "No slice of any class is clearly worse than the rest of it.")
        table = Table(self.title, header, rows, notes=notes)
        return [Section(self.title, [sentence], self.pictures, [table], headline=True)]


def _has_only_test_images(context: Context) -> bool:
    return not context.dataset.records("train")


def _splits(context: Context) -> dict[str, ImageSet]:
    """Returns every set of images. In an audit, half of the test images find the slices, and half measure them."""
    dataset = context.dataset
    if _has_only_test_images(context):
        test = dataset.images("test")
        halves = splitting.folds(test.records, 2, context.settings.seed)
        return {
            "val": test.subset(np.flatnonzero(halves == 0).tolist()),
            "test": test.subset(np.flatnonzero(halves == 1).tolist()),
        }
    splits = {split: dataset.images(split) for split in SPLITS if dataset.records(split)}
    if dataset.holdout:
        splits["holdout"] = dataset.images("holdout")
    return splits


def _too_small(context: Context) -> list[str]:
    """Returns the classes with too few validation images to search."""
    val = context.read(_splits).get("val")
    counts = np.bincount(val.labels if val else np.zeros(0, int), minlength=len(context.classes))
    return [name for name, count in zip(context.classes, counts, strict=True) if count < LEAST_IN_CLASS]


def _entry(
    part: Slice, class_name: str, samples: Mapping[str, Sample], logits: Mapping[str, np.ndarray], num_slices: int
) -> dict[str, Any]:
    """Returns a slice's entry in the results. The last split of `logits` judges whether it is clearly worse."""
    entry: dict[str, Any] = {
        "class": class_name,
        "found_by": part.found_by,
        "margin_gap": part.margin_gap,
        "share_of_training": None,
        "test": None,
    }
    if "train" in samples:
        training = samples["train"][samples["train"].labels == part.label]
        entry["share_of_training"] = float(np.mean(part.plane.beyond(training.features) > 0))
    for split in logits:
        in_class = samples[split].labels == part.label
        members = samples[split][in_class]
        inside = part.held_out if split == "val" else part.plane.beyond(members.features) > 0
        right = logits[split][in_class].argmax(axis=-1) == part.label
        if members.units is not None:  # A unit has one image's say on each side.
            _, once = np.unique(2 * members.units + inside, return_index=True)
            right = right[once]
            inside = inside[once]
        entry[split] = {
            "slice": group_result(int(right[inside].sum()), int(inside.sum())),
            "rest": group_result(int(right[~inside].sum()), int((~inside).sum())),
        }
        entry["clearly_worse"] = bool(len(right) and discovery.fisher_p_value(right, inside) < LEVEL / num_slices)
    return entry


def _names(context: Context, part: Slice, held_out: Mapping[str, Sample]) -> list[str]:
    inside: dict[str, bool] = {}
    for split, sample in held_out.items():
        records = context.read(_splits)[split].records
        depths = part.plane.beyond(sample.features)
        inside |= {record.id: bool(depth > 0) for record, depth in zip(records, depths, strict=True)}
    return Names().of_slice(context, part.label, inside)


def _named(entry: Results) -> str:
    return f" (model-labelled: {', '.join(entry['names'][:2])})" if entry["names"] else ""


def _row(number: int, entry: Results, split: str) -> list[str]:
    return [
        f"{number}: {entry['class']}{_named(entry)}",
        f"{entry['margin_gap']:.2f}",
        percent(entry["share_of_training"]),
        *(f"{percent(side['accuracy'])} of {side['count']:,}" for side in entry[split].values()),
        "clear" if entry["clearly_worse"] else "not clear",
    ]


def _sentence(number: int, entry: Results, split: str) -> str:
    sentence = (
        f"The model gets {entry[split]['slice']['accuracy']:.1%} of slice {number}{_named(entry)} right, and "
        f"{entry[split]['rest']['accuracy']:.1%} of the other {split} images of class {entry['class']}."
    )
    if entry["share_of_training"] is not None:
        sentence += f" The slice was {entry['share_of_training']:.1%} of that class in training."
    return f"{sentence} Look at its pictures for what they share."


def _table(context: Context, slices: Sequence[Slice]) -> str:
    """Lists every image by its class's first slice, in the source's order, so that cached features serve it too."""
    planes = {part.label: part.plane for part in reversed(slices)}
    rows = []
    for images in context.read(_splits).values():
        for record, features in zip(images.records, context.classifier.features(images), strict=True):
            depth = float(planes[record.label].beyond(features)) if record.label in planes else None
            path = str(record.image.absolute()) if isinstance(record.image, Path) else ""
            side = "slice" if depth is not None and depth > 0 else "rest"
            shown_depth = None if depth is None else round(depth, 2)
            rows.append([record.id, path, context.classes[record.label], side, record.split, "model", shown_depth])
    return tables.render(["id", "path", "label", "attribute", "split", tables.LABELLED_BY, "depth"], rows)


def _gallery(number: int, part: Slice, val: Sequence[Record], class_name: str) -> Gallery:
    """Draws the images at random, so that they are no selection of clear cases."""
    members = [record for record in val if record.label == part.label]
    is_inside = dict(zip((record.id for record in members), part.held_out, strict=True))
    shuffled = splitting.shuffled(members, seed=0)
    sides = {
        "in the slice": [record for record in shuffled if is_inside[record.id]],
        "the rest of the class": [record for record in shuffled if not is_inside[record.id]],
    }
    shown = min(PICTURES, *map(len, sides.values()))
    views = min(shown, VIEWS)
    tiles = []
    for start in range(0, shown - views + 1, views):
        for caption, side in sides.items():
            records = side[start : start + views]
            pictures = [thumbnail(record.file) for record in records]
            tiles.append(Tile(pictures, ["" for _ in records], [record.id for record in records], caption))
    return Gallery(f"Slice {number}, of class {class_name}: validation images drawn at random", tiles)
