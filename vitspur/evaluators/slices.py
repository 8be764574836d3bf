"""Slices are the parts of a class on which the model does worse, found without any attribute."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitspur.analysis import slices
from vitspur.analysis.groups import group_result
from vitspur.analysis.heads import Sample, Standardiser
from vitspur.data import splitting
from vitspur.data.formats.tables import LABELLED_BY, as_text, line
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record
from vitspur.errors import first_few
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.evaluators.names import Names
from vitspur.predictors.base import Predictor, sample
from vitspur.report.gallery import Gallery, Tile, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.workdir.arrays import ArrayFolder

LEVEL = 0.05  # for all the slices together
PICTURES, VIEWS = 8, 4  # of each side of a slice, and in a row
SLICE_PICTURES = tuple(f"slice_{number}" for number in range(1, 5))
MAX_SLICES = 20
SLICE_METHOD = (
    "A slice is the part of a class that lies where its failures do, among the model's features. Slices are found on "
    "validation and ranked by the margin gap there, with each image placed by a slice that was found without it. "
    "Accuracies are on {split}; a gap is clear by Fisher's test at 5% over all the slices. Every model has harder "
    "images, so a slice is a shortcut only if its pictures share something that should not decide the class. "
    "slices.csv has each class's first slice, model-labelled. If it is a shortcut, correct the table and give it as "
    "refit.groups; a refit on a slice that is merely hard can cost accuracy."
)
HALVES = "In an audit, a random half of the images stands for validation, and the other half for test."


class Slices(Evaluator):
    """Slices are found and ranked on validation. The test split only measures them."""

    name, title, needs, pictures = "slices", "Slices", "features", SLICE_PICTURES

    def is_asked_for(self) -> bool:
        return self.options.slices == "on" or (self.options.slices == "auto" and not self.dataset.source.has_attribute)

    def reason_to_skip(self) -> str | None:
        needed = (
            f"{2 * slices.LEAST_IN_CLASS} images" if self._in_halves else f"{slices.LEAST_IN_CLASS} validation images"
        )
        return f"no class has {needed}" if self._too_few().all() else None

    def announce(self, predictor: Predictor) -> None:
        for images in self._images.values():
            predictor.expect(images, "features")

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        source, images, judge = self.dataset.source, self._images, "test" if "test" in self.options.splits else "val"
        samples = {split: sample(predictor, images[split]) for split in ("train", "val", judge) if split in images}
        logits = {split: predictor.logits(images[split]) for split in ("val", judge)}
        standardise = Standardiser.of(samples.get("train", samples["val"]).features)
        found = slices.discover(samples["val"], logits["val"], standardise, self.options.seed)
        entries = [_entry(one, source.classes[one.label], samples, logits, len(found)) for one in found]
        result = {
            "judged_on": judge,
            "not_searched": [name for name, is_few in zip(source.classes, self._too_few(), strict=True) if is_few],
            "found": entries,
        }
        for one, entry in zip(found, entries, strict=True):
            entry["names"] = self._names(one, samples)
        galleries = {
            name: _gallery(number, one, images["val"].records, source.classes[one.label])
            for number, (name, one) in enumerate(zip(self.pictures, found, strict=False), start=1)
        }
        table = _table(found, predictor, images, source.classes)
        return Findings({self.name: result}, galleries=galleries, drafts={"slices.csv": table})

    def _names(self, one: slices.Slice, samples: Mapping[str, Sample]) -> list[str]:
        if not isinstance(names := self.earlier.get(Names.name), Names):
            return []
        inside = {
            record.id: bool(depth > 0)
            for split in samples.keys() - {"train"}
            for record, depth in zip(
                self._images[split].records, one.plane.beyond(samples[split].features), strict=True
            )
        }
        return names.of_slice(one.label, inside)

    @functools.cached_property
    def _in_halves(self) -> bool:
        """Tells an audit, which has only test images: half of them find the slices, and half measure them."""
        return not self.dataset.records("train")

    def _too_few(self) -> np.ndarray:
        labels = [record.label for record in self._images["val"].records] if "val" in self._images else []
        return np.bincount(np.array(labels, int), minlength=len(self.dataset.source.classes)) < slices.LEAST_IN_CLASS

    @functools.cached_property
    def _images(self) -> dict[str, ImageSet]:
        if self._in_halves:
            test = self.dataset.images("test")
            half = splitting.folds(test.records, 2, self.options.seed)
            return {name: test.subset(np.flatnonzero(half == at).tolist()) for at, name in enumerate(("val", "test"))}
        present = [*filter(self.dataset.records, SPLITS), *["holdout"] * bool(self.dataset.holdout)]
        return {split: self.dataset.images(split) for split in present}

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        split, found = results["slices"]["judged_on"], results["slices"]["found"]
        rows: list[Sequence[str]] = [
            [
                f"{number}: {one['class']}{_named(one)}",
                f"{one['margin_gap']:.2f}",
                percent(one["share_of_training"]),
                *(f"{percent(side['accuracy'])} of {side['count']:,}" for side in one[split].values()),
                "clear" if one["clearly_worse"] else "not clear",
            ]
            for number, one in enumerate(found[:MAX_SLICES], start=1)
        ]
        notes = [SLICE_METHOD.format(split=split), *[HALVES] * ("audit" in results)]
        notes += ["Each unit counts with one image."] * any("units" in one for one in results["splits"].values())
        if found[MAX_SLICES:]:
            notes.append(f"results.json has all {len(found):,} slices.")
        if few := results["slices"]["not_searched"]:
            notes.append(f"Not searched, for too few validation images: {first_few(few)}.")
        finding = "No slice of any class is clearly worse than the rest of it."
        for number, one in reversed(list(enumerate(found, start=1))):
            if one["clearly_worse"]:
                share = one["share_of_training"]
                in_training = "" if share is None else f"The slice was {share:.1%} of that class in training. "
                finding = (
                    f"The model gets {one[split]['slice']['accuracy']:.1%} of slice {number}{_named(one)} right, and "
                    f"{one[split]['rest']['accuracy']:.1%} of the other {split} images of class {one['class']}. "
                    f"{in_training}Look at its pictures for what they share."
                )
        header = ["slice", "margin gap", "share of training", "in the slice", "in the rest", "the gap is"]
        return [Section(cls.title, finding, cls.pictures, [Table(cls.title, header, rows, [], notes)], headline=True)]


def _named(entry: Results) -> str:
    return f" (model-labelled: {', '.join(entry['names'][:2])})" if entry.get("names") else ""


def _entry(
    one: slices.Slice, name: str, samples: Mapping[str, Sample], logits: Mapping[str, np.ndarray], rivals: int
) -> dict[str, Any]:
    """Returns a slice's entry in the results. The last of `samples` judges whether it is clearly worse."""
    of_class = {split: sample.features[sample.labels == one.label] for split, sample in samples.items()}
    entry: dict[str, Any] = {
        "class": name,
        "found_by": one.found_by,
        "margin_gap": one.margin_gap,
        "share_of_training": None,
        "test": None,
    }
    if "train" in of_class:
        entry["share_of_training"] = float(np.mean(one.plane.beyond(of_class.pop("train")) > 0))
    for split, members in of_class.items():
        inside = one.held_out if split == "val" else one.plane.beyond(members) > 0
        right = logits[split][samples[split].labels == one.label].argmax(axis=-1) == one.label
        if (units := samples[split].units) is not None:  # A unit has one image's say on each side.
            once = np.unique(2 * units[samples[split].labels == one.label] + inside, return_index=True)[1]
            right, inside = right[once], inside[once]
        sides = {"slice": right[inside], "rest": right[~inside]}
        entry[split] = {side: group_result(int(marks.sum()), len(marks)) for side, marks in sides.items()}
        entry["clearly_worse"] = bool(len(right) and slices.fisher_p_value(right, inside) < LEVEL / rivals)
    return entry


def _table(
    found: Sequence[slices.Slice], predictor: Predictor, splits: Mapping[str, ImageSet], classes: Sequence[str]
) -> str:
    """Lists every image by its class's first slice, in the source's order, so that cached features serve it too."""
    first = {one.label: one for one in reversed(found)}
    lines = [line(["id", "path", "label", "attribute", "split", LABELLED_BY, "depth"])]
    for images in splits.values():
        for record, row in zip(images.records, predictor.features(images), strict=True):
            depth = float(first[record.label].plane.beyond(row)) if record.label in first else None
            path = str(record.image.absolute()) if isinstance(record.image, Path) else ""
            cells = map(as_text, (record.id, path, classes[record.label]))
            side = "slice" if depth and depth > 0 else "rest"
            lines.append(line([*cells, side, record.split, "model", "" if depth is None else f"{depth:.2f}"]))
    return "".join(lines)


def _gallery(number: int, one: slices.Slice, val: Sequence[Record], class_name: str) -> Gallery:
    """Draws the images at random, so that they are no selection of clear cases."""
    members = [record for record in val if record.label == one.label]
    is_inside = dict(zip((record.id for record in members), one.held_out, strict=True))
    shuffled = splitting.shuffled(members, seed=0)
    inside, rest = ([record for record in shuffled if is_inside[record.id] == side] for side in (True, False))
    shown = min(len(inside), len(rest), PICTURES)
    views, tiles = min(shown, VIEWS), []
    for start in range(0, shown - views + 1, views):
        for caption, side in (("in the slice", inside), ("the rest of the class", rest)):
            row = side[start : start + views]
            ids = [record.id for record in row]
            tiles.append(Tile([thumbnail(r.file) for r in row], [""] * views, ids, caption))
    return Gallery(f"Slice {number}, of class {class_name}: validation images drawn at random", tiles)
