"""Attention rollout shows where the class token's information comes from, and how much of it from the object."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur import files
from vitspur.analysis import rollout
from vitspur.buckets import Location
from vitspur.data import splitting
from vitspur.data.probes import masks
from vitspur.data.records import Record
from vitspur.data.store import Dataset
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress
from vitspur.report.gallery import Gallery, Tile, answer, heat_map, spotlight, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.training import hosts
from vitspur.workdir.arrays import ArrayFolder, Arrays, read_rows, write_in_parts

PICTURED = 8
TOP_PATCHES = (1, 5, 10)
ON_OBJECT, ON_OBJECT_TITLE = "attention_on_object", "Attention on the object"
METHOD = (
    "Attention rollout: each layer's mean over the heads, mixed half and half with the identity, multiplied "
    "through the layers. It shows where information flows, not what decided the class."
)


class Rollout(Evaluator):
    name, title, needs, pictures = "rollout", "Attention maps", "attention", ("attention",)
    masks: "masks.Masks | None" = None

    def read(self, will_run: bool, progress: Progress) -> None:
        if self.options.masks:
            self.masks = masks.read(self.options.masks, self.dataset.source, self.options.masks_of_every_split)
            self.fingerprints["data.masks"] = self.masks.fingerprint
        elif self.dataset.source.ink:
            self.masks = masks.Masks(self.dataset.source.ink)
        elif will_run:
            self.skipped[ON_OBJECT] = "there are no object masks: set data.masks"

    def announce(self, predictor: Predictor) -> None:
        predictor.expect(self.dataset.images("test"), "attention_maps")

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        test, maps, grid = self.dataset.images("test"), stored.path / "rollout_maps.npy", predictor.grid
        rows = _from_each_group(test.records, PICTURED)

        @hosts.on_leader
        def digest_of_maps() -> str:
            return files.sha256(maps) if maps.exists() else ""

        def compute() -> Arrays:
            write_in_parts(maps, (len(test.records), grid, grid), [predictor.attention_maps(test)])
            arrays = {"rows": np.array(rows), "ids": test.ids[rows], "rollout": predictor.rollouts(test.subset(rows))}
            return arrays | {"maps_sha256": np.array(digest_of_maps())}

        arrays = stored.remembered("rollout", rows, compute)
        if digest_of_maps() != arrays["maps_sha256"]:
            (stored.path / "rollout.npz").unlink()
            arrays = stored.remembered("rollout", rows, compute)
        result: dict[str, Any] = {"count": len(test.records), "grid": grid, "object": None}
        if self.masks and "whole_view" in predictor.lacks:
            skipped = {ON_OBJECT: predictor.lacks["whole_view"]}
        else:
            result["object"], skipped = self._on_object(maps, grid), {}
        gallery = _attention(self.dataset, arrays, predictor)
        return Findings({self.name: result}, {"method": METHOD}, galleries={"attention": gallery}, skipped=skipped)

    @hosts.on_leader
    def _on_object(self, maps: Location, grid: int) -> dict[str, Any] | None:
        if not self.masks:
            return None
        source, test = self.dataset.source, self.dataset.records("test")
        coverages = (self.masks.coverage(record.id, grid) for record in test)
        members = [record.label * len(source.attributes) + record.attribute for record in test]
        return rollout.on_object(zip(read_rows(maps), coverages, members, strict=True), source.group_names)

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        overall, method = results[cls.name]["object"], results["analyses"][cls.name]["method"]
        if not overall or not overall["count"]:
            return [Section(cls.title, pictures=cls.pictures, notes=[method])]

        def row(name: str, shares: Results) -> Sequence[str]:
            return [name, f"{shares['count']:,}", percent(shares["attention"]), percent(shares["area"])]

        note = (
            f"Means over the {overall['count']:,} of {results['rollout']['count']:,} test images that have a mask "
            "with an object in it. Attention that is spread evenly gives the object its share of the area."
        )
        rows = [row(name, shares) for name, shares in overall["groups"].items()]
        header = ["group", "count", "share of attention", "share of area"]
        table = Table(ON_OBJECT_TITLE, header, rows, [row("all", overall)], [note])
        finding = (
            f"{overall['attention']:.1%} of the class token's attention falls on the object, "
            f"which covers {overall['area']:.1%} of the image."
        )
        return [Section(cls.title, finding, cls.pictures, [table], [method])]


def _from_each_group(records: Sequence[Record], count: int) -> list[int]:
    """Draws rows without a look at the model, so that the pictures are no selection of good cases."""
    row, groups = {record.id: index for index, record in enumerate(records)}, collections.defaultdict(list)
    for record in splitting.shuffled(records, seed=0):
        groups[record.label, record.attribute].append(record)
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups.values())))
    chosen = sorted(itertools.islice(in_turn, count), key=lambda record: (record.label, record.attribute))
    return [row[record.id] for record in chosen]


def _attention(dataset: Dataset, arrays: Arrays, predictor: Predictor) -> Gallery:
    logits = predictor.logits(dataset.images("test"))
    source, records, tiles = dataset.source, dataset.records("test"), []
    names = np.reshape(source.group_names, (len(source.classes), -1))
    for row, flow in zip(arrays["rows"], arrays["rollout"], strict=True):
        record, picture = records[row], thumbnail(records[row].file, predictor.view)
        views = [picture, heat_map(picture, flow[0, 1:].reshape(predictor.grid, predictor.grid))]
        views += [spotlight(picture, rollout.top_patches(flow, count)) for count in TOP_PATCHES]
        labels = [answer(logits[row], source.classes), "class token", *(f"top {count}" for count in TOP_PATCHES)]
        tiles.append(Tile(views, labels, [record.id], str(names[record.label, record.attribute])))
    title = "Test images drawn at random from the groups: the class token's map, and every patch's top patches, lit"
    return Gallery(title, tiles)
