"""Attention rollout shows where the class token's information comes from, and how much of it from the object."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from vitspur import files
from vitspur.buckets import Location
from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.rollout import measures
from vitspur.data import splitting
from vitspur.data.masks import Masks
from vitspur.data.records import Record
from vitspur.devices import hosts
from vitspur.display.gallery import Gallery, Tile, answer, heat_map, spotlight, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.results.arrays import Arrays, read_rows, write_in_parts

PICTURED = 8
TOP_PATCHES = (1, 5, 10)
MAPS_FILE = "rollout_maps.npy"
ON_OBJECT = "attention_on_object"
METHOD = (
    "Attention rollout: each layer's mean over the heads, mixed half and half with the identity, multiplied "
    "through the layers. It shows where information flows, not what decided the class."
)


class Rollout(Check):
    name = "rollout"
    title = "Attention maps"
    question = "Does a transformer attend to the object, or to its surroundings?"
    needs = "attention"
    pictures = ("attention",)
    parts: ClassVar[Mapping[str, str]] = {ON_OBJECT: "Attention on the object"}

    def read_inputs(self, context: Context) -> None:
        _object_masks(context)

    def describe_inputs(self, context: Context) -> list[str]:
        masks = _object_masks(context)
        if not masks:
            return []
        count = sum(record.id in masks.by_id for record in context.dataset.records("test"))
        return [f"Test images with a mask: {count:,}"]

    def announce(self, context: Context) -> None:
        context.classifier.expect(context.dataset.images("test"), "attention_maps")

    def run(self, context: Context) -> Outcome:
        arrays = _stored_rollouts(context)
        masks = _object_masks(context)
        on_object = None
        skipped = {}
        if not masks:
            skipped[ON_OBJECT] = "there are no object masks: set data.masks"
        elif "whole_view" in context.classifier.lacks:
            skipped[ON_OBJECT] = context.classifier.lacks["whole_view"]
        else:
            on_object = _on_object(context, masks)
        record = {"count": len(context.dataset.records("test")), "grid": context.classifier.grid, "object": on_object}
        galleries = {"attention": _gallery(context, arrays)}
        return Outcome(record, about={"method": METHOD}, skipped_parts=skipped, galleries=galleries)

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        overall = record["object"]
        method = results["analyses"][self.name]["method"]
        if not overall or not overall["count"]:
            return [Section(self.title, pictures=self.pictures, notes=[method])]

        def row(name: str, shares: Results) -> list[str]:
            return [name, f"{shares['count']:,}", percent(shares["attention"]), percent(shares["area"])]

        note = (
            f"Means over the {overall['count']:,} of {record['count']:,} test images that have a mask "
            "with an object in it. Attention that is spread evenly gives the object its share of the area."
        )
        rows = [row(name, shares) for name, shares in overall["groups"].items()]
        header = ["group", "count", "share of attention", "share of area"]
        table = Table(self.parts[ON_OBJECT], header, rows, [row("all", overall)], [note])
        sentence = (
            f"{overall['attention']:.1%} of the class token's attention falls on the object, "
            f"which covers {overall['area']:.1%} of the image."
        )
        return [Section(self.title, [sentence], self.pictures, [table], [method])]


def _object_masks(context: Context) -> Masks | None:
    """Returns the user's masks, or else the digits' own."""
    ink = context.dataset.source.ink
    return context.masks or (Masks(ink) if ink else None)


def _stored_rollouts(context: Context) -> Arrays:
    """Stores every test image's map, and returns the whole rollouts of those that are pictured."""
    classifier = context.classifier
    test = context.dataset.images("test")
    rows = _from_each_group(test.records, PICTURED)
    maps = context.arrays.path / MAPS_FILE

    def compute() -> Arrays:
        write_in_parts(maps, (len(test.records), classifier.grid, classifier.grid), [classifier.attention_maps(test)])
        return {
            "rows": np.array(rows),
            "ids": test.ids[rows],
            "rollout": classifier.rollouts(test.subset(rows)),
            "maps_sha256": np.array(_digest(maps)),
        }

    arrays = context.arrays.remembered("rollout", rows, compute)
    if _digest(maps) != arrays["maps_sha256"]:
        (context.arrays.path / "rollout.npz").unlink()
        arrays = context.arrays.remembered("rollout", rows, compute)
    return arrays


@hosts.on_leader
def _digest(path: Location) -> str:
    return files.sha256(path) if path.exists() else ""


@hosts.on_leader
def _on_object(context: Context, masks: Masks) -> dict[str, Any]:
    source = context.dataset.source
    test = context.dataset.records("test")
    maps = read_rows(context.arrays.path / MAPS_FILE)
    coverages = (masks.coverage(record.id, context.classifier.grid) for record in test)
    groups = [record.label * len(source.attributes) + record.attribute for record in test]
    return measures.on_object(zip(maps, coverages, groups, strict=True), source.group_names)


def _from_each_group(records: Sequence[Record], count: int) -> list[int]:
    """Draws rows without a look at the model, so that the pictures are no selection of good cases."""
    groups = collections.defaultdict(list)
    for record in splitting.shuffled(records, seed=0):
        groups[record.label, record.attribute].append(record)
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups.values())))
    chosen = sorted(itertools.islice(in_turn, count), key=lambda record: (record.label, record.attribute))
    rows = {record.id: row for row, record in enumerate(records)}
    return [rows[record.id] for record in chosen]


def _gallery(context: Context, arrays: Arrays) -> Gallery:
    classifier = context.classifier
    source = context.dataset.source
    test = context.dataset.images("test")
    logits = classifier.logits(test)
    group_names = np.reshape(source.group_names, (len(source.classes), -1))
    tiles = []
    for row, flow in zip(arrays["rows"], arrays["rollout"], strict=True):
        record = test.records[row]
        picture = thumbnail(record.file, classifier.view)
        views = [picture, heat_map(picture, flow[0, 1:].reshape(classifier.grid, classifier.grid))]
        views += [spotlight(picture, measures.top_patches(flow, count)) for count in TOP_PATCHES]
        labels = [answer(logits[row], source.classes), "class token", *(f"top {count}" for count in TOP_PATCHES)]
        tiles.append(
            Tile(views, labels, [record.id], str(group_names[record.label, record.attribute]), has_answers=False)
        )
    title = "Test images drawn at random from the groups: the class token's map, and every patch's top patches, lit"
    return Gallery(title, tiles)
