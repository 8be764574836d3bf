"""`eval.slices`: a run's slices, as its entry in `results.json`, a table to correct, and the images to show."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.analysis import slices
from vitspur.analysis.groups import group_result
from vitspur.analysis.heads import Head, Sample, Standardiser
from vitspur.data import splitting
from vitspur.data.records import SPLITS, Record
from vitspur.data.store import Dataset
from vitspur.data.tables import LABELLED_BY, as_text, line
from vitspur.report.repairs import SLICE_PICTURES
from vitspur.run.features import Features

LEVEL = 0.05  # for all the slices together
PICTURES = 8  # of each side of a slice


@dataclasses.dataclass(frozen=True)
class Discovery:
    result: dict[str, Any]
    table: str
    pictured: list[tuple[list[Record], list[Record]]]  # for the first slices: images within, and of the rest


def is_wanted(config: ConfigDict, dataset: Dataset) -> bool:
    return bool(config.eval.slices == "on" or (config.eval.slices == "auto" and not dataset.source.has_attribute))


def reason_to_skip(dataset: Dataset) -> str | None:
    enough = dataset.source.group_counts("val").sum(axis=1).max() >= slices.LEAST_IN_CLASS
    return None if enough else f"no class has {slices.LEAST_IN_CLASS} validation images"


def run(config: ConfigDict, features: Features) -> Discovery:
    """Found and ranked on validation. The test split only measures them."""
    dataset, head, judge = features.dataset, features.head, "test" if "test" in config.eval.splits else "val"
    samples = {split: features.of_split(split) for split in ("train", "val", judge)}
    val, standardise = samples["val"], Standardiser.of(samples["train"].features)
    found = slices.discover(val, head.logits(val.features), standardise, config.seed)
    entries = [_entry(one, dataset.source.classes[one.label], samples, head, len(found)) for one in found]
    few = dataset.source.group_counts("val").sum(axis=1) < slices.LEAST_IN_CLASS
    not_searched = [name for name, is_few in zip(dataset.source.classes, few, strict=True) if is_few]
    result = {"judged_on": judge, "not_searched": not_searched, "found": entries}
    pictured = [_to_picture(one, dataset) for one in found[: len(SLICE_PICTURES)]]
    return Discovery(result, _table(found, features), pictured)


def _entry(one: slices.Slice, name: str, samples: Mapping[str, Sample], head: Head, rivals: int) -> dict[str, Any]:
    """The last of `samples` judges whether the slice is clearly worse."""
    of_class = {split: sample.features[sample.labels == one.label] for split, sample in samples.items()}
    entry: dict[str, Any] = {
        "class": name,
        "found_by": one.found_by,
        "margin_gap": one.margin_gap,
        "share_of_training": float(np.mean(one.plane.beyond(of_class.pop("train")) > 0)),
        "test": None,
    }
    for split, members in of_class.items():
        inside = one.held_out if split == "val" else one.plane.beyond(members) > 0
        right = head.predict(members) == one.label
        sides = {"slice": right[inside], "rest": right[~inside]}
        entry[split] = {side: group_result(int(marks.sum()), len(marks)) for side, marks in sides.items()}
        entry["clearly_worse"] = bool(len(right) and slices.chance_of_gap(right, inside) < LEVEL / rivals)
    return entry


def _table(found: Sequence[slices.Slice], features: Features) -> str:
    """Every image, by its class's first slice, and in the source's order so that cached features serve it too."""
    dataset, first = features.dataset, {one.label: one for one in reversed(found)}
    splits = {split: dataset.records(split) for split in SPLITS} | {"holdout": list(dataset.holdout.values())}
    lines = [line(["id", "path", "label", "attribute", "split", LABELLED_BY, "depth"])]
    for split, records in splits.items():
        for record, row in zip(records, features.of_split(split).features if records else (), strict=True):
            depth = float(first[record.label].plane.beyond(row)) if record.label in first else None
            path = str(record.image.absolute()) if isinstance(record.image, Path) else ""
            cells = map(as_text, (record.id, path, dataset.source.classes[record.label]))
            side = "slice" if depth and depth > 0 else "rest"
            lines.append(line([*cells, side, record.split, "model", "" if depth is None else f"{depth:.2f}"]))
    return "".join(lines)


def _to_picture(one: slices.Slice, dataset: Dataset) -> tuple[list[Record], list[Record]]:
    """Drawn at random, so that they are no selection of clear cases."""
    members = [record for record in dataset.records("val") if record.label == one.label]
    inside = {record.id for record, is_inside in zip(members, one.held_out, strict=True) if is_inside}
    shuffled = splitting.shuffled(members, seed=0)
    return [r for r in shuffled if r.id in inside][:PICTURES], [r for r in shuffled if r.id not in inside][:PICTURES]
