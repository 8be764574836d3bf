"""The paper's analyses of a trained model: the passes that each needs, and its entries in `results.json`."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import files
from vitspur.analysis import consistency, ood, rollout
from vitspur.analysis.groups import summarise
from vitspur.buckets import Location
from vitspur.config import ANALYSES
from vitspur.data import pipeline, splitting
from vitspur.data.pairs import Pairs
from vitspur.data.records import Record, labels_and_attributes
from vitspur.models.layers import Params
from vitspur.run import discovery, refitting
from vitspur.run.arrays import ArrayFolder, Arrays, read_rows, write_in_parts
from vitspur.run.data import groups_of
from vitspur.run.evaluation import Evaluator
from vitspur.run.features import Features
from vitspur.run.folder import RunFolder
from vitspur.run.probes import Probes
from vitspur.training import hosts

PICTURED = 8


@dataclasses.dataclass(frozen=True)
class Found:
    results: dict[str, Any]
    arrays: dict[str, Arrays]  # by analysis, for its pictures
    probes: Probes
    refits: refitting.Refits = dataclasses.field(default_factory=refitting.Refits)
    slices: discovery.Discovery | None = None


def run(config: ConfigDict, folder: RunFolder, probes: Probes, evaluator: Evaluator, params: Params) -> Found:
    analyst = _Analyst(config, folder, probes, evaluator, params)
    results = {name: None if name in probes.skipped else getattr(analyst, name)() for name in ANALYSES}
    results |= {"analyses": analyst.about, "skipped": probes.skipped}
    searched = discovery.is_wanted(config, evaluator.dataset) and "slices" not in probes.skipped
    slices = discovery.run(config, analyst.features) if searched else None
    refits = refitting.run(config, analyst.features, probes.groups)
    return Found(results | {"slices": slices and slices.result}, analyst.arrays, probes, refits, slices)


@dataclasses.dataclass
class _Analyst:
    """A method for each of ANALYSES."""

    config: ConfigDict
    folder: RunFolder
    probes: Probes
    evaluator: Evaluator
    params: Params

    def __post_init__(self) -> None:
        self.dataset = self.evaluator.dataset
        self.groups, self.test = groups_of(self.dataset.source), self.dataset.records("test")
        self.features = Features(self.evaluator, self.params)
        self.arrays: dict[str, Arrays] = {}
        self.about: dict[str, dict[str, Any]] = {}

    @functools.cached_property
    def _stored(self) -> ArrayFolder:
        return ArrayFolder(self.folder.analyses, self.params)

    def consistency(self) -> dict[str, Any]:
        pairs = self.probes.pairs
        assert pairs is not None
        self.arrays["consistency"] = arrays = self._pass_pairs(pairs, None)
        method = (
            f"{pairs.description}. Joint, the paper's figure: both right. Conditional: both right, among the pairs "
            "whose first image is right. Agreement: the same prediction, right or wrong."
        )
        self.about["consistency"] = {"method": method, "paper": pairs.official}
        return _consistency(pairs, arrays)

    def masked_attention(self) -> dict[str, Any]:
        metric, pairs, results = self.config.eval.attention_metric, self.probes.pairs, {}
        for distance in sorted(set(self.config.eval.attention_distances)):
            predictions = self._pass_test(distance)["logits"].argmax(axis=-1)
            result = summarise(self.groups.confusion(*labels_and_attributes(self.test), predictions), self.groups)
            joint = pairs and _consistency(pairs, self._pass_pairs(pairs, distance))["joint"]
            results[str(distance)] = {**result, "consistency": joint}
        apart = "in a straight line" if metric == "euclidean" else "in rows and in columns"
        method = (
            f"On the test split, in every layer, a patch attends only to the class token and to patches within the "
            f"distance, {apart}, on a grid of {self._grid} x {self._grid}. The class token attends to all. The model "
            "was trained without a mask. Consistency is joint."
        )
        self.about["masked_attention"] = {"method": method, "metric": metric}
        return results

    def rollout(self) -> dict[str, Any]:
        examples, rows = self.dataset.examples("test"), _from_each_group(self.test, PICTURED)
        maps = self.folder.analyses / "rollout_maps.npy"

        @hosts.on_leader
        def digest_of_maps() -> str:
            return files.sha256(maps) if maps.exists() else ""

        def compute() -> Arrays:
            each_map = self._attention("attention_maps", self.evaluator.attention_maps)
            write_in_parts(maps, (len(examples), self._grid, self._grid), each_map)
            (flows,) = self._attention("rollouts", lambda *given: [self.evaluator.rollouts(*given)], rows)
            arrays = {"rows": np.array(rows), "ids": _ids(self.test)[rows], "rollout": flows}
            return arrays | {"maps_sha256": np.array(digest_of_maps())}

        arrays = self._stored.remembered("rollout", rows, compute)
        if digest_of_maps() != arrays["maps_sha256"]:
            (self.folder.analyses / "rollout.npz").unlink()
            arrays = self._stored.remembered("rollout", rows, compute)
        self.arrays["rollout"] = arrays
        method = (
            "Attention rollout: each layer's mean over the heads, mixed half and half with the identity, multiplied "
            "through the layers. It shows where information flows, not what decided the class."
        )
        self.about["rollout"] = {"method": method}
        return {"count": len(examples), "grid": self._grid, "object": self._on_object(maps)}

    def ood(self) -> dict[str, Any]:
        assert self.probes.ood is not None
        images, training = self.probes.ood.images, self.dataset.records("train")
        sample = {record.id for record in splitting.shuffled(training, seed=0)[: self.config.eval.feature_bank]}
        rows = [row for row, record in enumerate(training) if record.id in sample]

        def compute() -> Arrays:
            if self.config.train.frozen or len(rows) == len(training):
                bank = self.features.of_split("train").features[rows]
            else:
                examples = pipeline.rows_of(self.dataset.examples("train"), rows)
                bank = self.evaluator.features(self.params, examples, "training features")
            arrays = {"test_ids": _ids(self.test), "ood_ids": _ids(images.records)}
            sides = {"test": self.features.of_split("test").features, "ood": self.features.of_set(images, "ood")}
            for side, found in sides.items():
                scores = ood.scores(self.features.head.logits(found.astype(np.float64)), found, bank)
                arrays |= {f"{side}_{name}": values for name, values in scores.items()}
            return arrays

        inputs = [images.fingerprint, _ids(images.records).tolist(), rows]
        self.arrays["ood"] = arrays = self._stored.remembered("ood", inputs, compute)
        method = (
            f"The {len(self.test):,} test images, which are the positive class, against the {len(images.records):,} "
            f"OOD images {self.probes.ood.description}. FPR95 is the share of OOD scores at or above the threshold "
            "that keeps 95% of the test images; lower is better. Energy is the paper's score. Feature distance is to "
            f"neighbour number {ood.neighbours(len(rows))} among {len(rows):,} training images."
        )
        self.about["ood"] = {"method": method, "paper": self.probes.ood.official, "count": len(images.records)}
        return {name: ood.detection(arrays[f"test_{name}"], arrays[f"ood_{name}"]) for name in ood.SCORES}

    @property
    def _grid(self) -> int:
        return self.config.data.image_size // self.evaluator.model.network.patch_size

    def _attention(
        self, kind: str, in_parts: Callable[..., Iterable[np.ndarray]], rows: Sequence[int] | None = None
    ) -> Iterable[np.ndarray]:
        """Of the test images, or of some. A frozen backbone's is the same in every run, and so is cached."""
        examples, digests = self.dataset.examples("test"), self.dataset.digests["test"]
        if rows is not None:
            examples, digests = pipeline.rows_of(examples, rows), [digests[row] for row in rows]
        compute = functools.partial(in_parts, self.params)
        if not self.config.train.frozen:
            return compute(examples, "attention")
        return self.features.parts(kind, compute, examples, digests, "attention")

    def _pass_test(self, distance: int) -> Arrays:
        def compute() -> Arrays:
            examples, what = self.dataset.examples("test"), f"test at distance {distance}"
            return {"ids": _ids(self.test), "logits": self.evaluator.logits(self.params, examples, what, distance)}

        return self._stored.remembered(f"test_distance_{distance}", self.config.eval.attention_metric, compute)

    def _pass_pairs(self, pairs: Pairs, distance: int | None) -> Arrays:
        ids, masked = _ids(pairs.images.records), distance is not None

        def compute() -> Arrays:
            what = f"pairs at distance {distance}" if masked else "pairs"
            if self.config.train.frozen and not masked:
                logits = self.features.head.logits(self.features.of_set(pairs.images, what))
            else:
                logits = self.evaluator.logits(self.params, pairs.images.examples(), what, distance)
            return {"ids": ids, "logits": logits, "first": pairs.first, "second": pairs.second, "labels": pairs.labels}

        inputs = [pairs.fingerprint, ids.tolist(), masked and self.config.eval.attention_metric]
        return self._stored.remembered(f"pairs_distance_{distance}" if masked else "pairs", inputs, compute)

    @hosts.on_leader
    def _on_object(self, maps: Location) -> dict[str, Any] | None:
        if not self.probes.masks:
            return None
        coverages = (self.probes.masks.coverage(record.id, self._grid) for record in self.test)
        width = len(self.groups.attributes)
        members = [record.label * width + record.attribute for record in self.test]
        return rollout.on_object(zip(read_rows(maps), coverages, members, strict=True), self.groups.names)


def _consistency(pairs: Pairs, arrays: Arrays) -> dict[str, Any]:
    predicted = arrays["logits"].argmax(axis=-1)
    return consistency.with_variants(pairs.labels, predicted[pairs.first], predicted[pairs.second], pairs.variants)


def _ids(records: Sequence[Record]) -> np.ndarray:
    return np.array([record.id for record in records])


def _from_each_group(records: Sequence[Record], count: int) -> list[int]:
    """Rows drawn without a look at the model, so that the pictures are no selection of good cases."""
    row, groups = {record.id: index for index, record in enumerate(records)}, collections.defaultdict(list)
    for record in splitting.shuffled(records, seed=0):
        groups[record.label, record.attribute].append(record)
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups.values())))
    chosen = sorted(itertools.islice(in_turn, count), key=lambda record: (record.label, record.attribute))
    return [row[record.id] for record in chosen]
