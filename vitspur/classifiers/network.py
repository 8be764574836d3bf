"""One of vitspur's own Flax networks is a classifier with every ability that its family has."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence, Set
from typing import Any, Self

import grain
import jax
import jax.numpy as jnp
import numpy as np

from vitspur.classifiers import feature_cache
from vitspur.classifiers.base import AttentionMask, Classifier, Lacks, Outputs
from vitspur.classifiers.outside import decode_and_prepare
from vitspur.data import pipeline, views
from vitspur.data.formats.framing import Framing
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Record, labels_and_attributes
from vitspur.data.views import Example
from vitspur.devices import hardware, hosts, runtime, sharding, streams
from vitspur.devices.evaluation import EvalStep, GroupCounter
from vitspur.errors import DivergedError
from vitspur.models.layers import Params
from vitspur.models.linear import LinearHead
from vitspur.models.zoo import Network
from vitspur.progress import Progress
from vitspur.stats.groups import GroupCounts
from vitspur.stats.heads import Head
from vitspur.weights import adapt
from vitspur.weights.pretrained import Pretrained, digest_of_weights

BATCHES_IN_FLIGHT = 2
# Several hosts must gather to learn of a stop, which makes them wait for each other.
BATCHES_BETWEEN_GATHERS = 16
FEATURES_PER_DEVICE = 512


def lacks(network: Network, name: str = "the model") -> Lacks:
    reason = network.family.why_no_rollout
    if not reason:
        return {}
    return {"attention": f"{name} {reason}", "masking": f"{name} {reason}"}


class FlaxClassifier(Classifier):
    """Every pass goes through the evaluation step, which gives the logits and counts the groups on the devices.

    The model's parameters must be whole on the devices by the first pass. `check_stop` may raise between batches.
    With `frozen`, the backbone's features are always cached, and the step takes the head alone over them.
    Without a `framing`, images are squashed.
    """

    def __init__(
        self,
        model: Pretrained,
        layout: sharding.BatchLayout,
        progress: Progress,
        check_stop: Callable[[], None] = lambda: None,
        frozen: bool = False,
        num_attributes: int = 1,
        framing: Framing | None = None,
    ) -> None:
        super().__init__(lacks(model.network))
        self.model = model
        self.grid = model.image_size // model.network.patch_size
        self._layout = layout
        self._progress = progress
        self._check_stop = check_stop
        self._frozen = frozen
        self._framing = framing
        self._step = EvalStep(model.network, model.normalisation, num_attributes, layout.mesh)
        self._head_step = EvalStep(LinearHead(model.network.num_classes), jnp.asarray, num_attributes, layout.mesh)
        self._cache = feature_cache.FeatureCache(model, framing)
        self._counts: dict[tuple[str, AttentionMask | None], tuple[Sequence[Record], GroupCounts]] = {}

    @property
    def head(self) -> Head:
        return Head(**jax.tree.map(np.array, self.model.params["head"]))

    def fingerprint(self) -> str:
        exact = np.dtype(self.model.network.dtype) == np.float32
        # Arrays that were stored from bfloat16's rounded attention scores do not compare with today's.
        return digest_of_weights(self.model.params) + ("" if exact else " float32 scores")

    def features(self, images: ImageSet) -> np.ndarray:
        if self._frozen:  # Runs that go without some training images then share one set of cached features.
            self.expect(images, "features")
        return super().features(images)

    def counts(self, images: ImageSet, mask: AttentionMask | None = None) -> GroupCounts | None:
        records, counts = self._counts.get((images.fingerprint, mask), ((), None))
        # A fingerprint is of the pixels alone, which another set may have under other labels.
        same_groups = np.array_equal(labels_and_attributes(records), labels_and_attributes(images.records))
        return counts if same_groups else None

    def with_params(self, params: Params, final: bool = True) -> Self:
        """Returns a classifier that shares the compiled pass. It keeps what is expected only for `final` weights."""
        other = copy.copy(self)
        other.model = dataclasses.replace(self.model, params=params)
        other._known = {}
        other._counts = {}
        other._cache = feature_cache.FeatureCache(other.model, self._framing)
        other._expected = self._expected if final else collections.defaultdict(set)
        return other

    def with_head(self, head: Params) -> Self:
        other = self.with_params(self.model.params | {"head": head})
        other._cache = self._cache  # Its digest of the backbone still holds.
        return other

    def before_the_head(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None = None) -> Outputs:
        """Returns the features, and the rest of `kinds` but the logits. The cache serves them if it can."""
        return self._through_network(images, {"features", *kinds} - {"logits"}, mask, with_logits=False)

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if not self._frozen or mask:
            return self._through_network(images, kinds, mask, with_logits=True)
        outputs = self.before_the_head(images, kinds)
        if "logits" in kinds:
            outputs["logits"] = self._through_head(images, outputs["features"])
        return {kind: outputs[kind] for kind in kinds}

    def _through_network(
        self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None, with_logits: bool
    ) -> Outputs:
        """Returns `kinds`, which the cache serves if they include features and no logits.

        `with_logits`, it also returns the logits and keeps the counts, unless the cache served some of the images.
        """
        examples = self._examples(images)
        uses_cache = mask is None and "features" in kinds
        kept = {*kinds, "logits"} if with_logits else kinds
        name = f"{images.name} at distance {mask.distance}" if mask else images.name
        starts = range(0, len(examples), feature_cache.PART)
        counter = self._step.empty_counter()
        parts = []
        for number, start in enumerate(starts, start=1):
            rows = range(len(examples))[start : start + feature_cache.PART]
            digests = images.digests[rows.start : rows.stop]
            part = self._cache.read(kinds, digests) if uses_cache and "logits" not in kinds else None
            if part is None:
                title = name if len(starts) == 1 else f"{name}, part {number} of {len(starts)}"
                counter, part = self._pass(views.rows_of(examples, rows), counter, kept, mask, title)
                if uses_cache:
                    self._cache.write({kind: part[kind] for kind in kinds - {"logits"}}, digests)
            parts.append(part)
        if all("logits" in part for part in parts):
            self._keep_counts(images, mask, counter)
            return streams.joined(parts)
        return streams.joined([{kind: part[kind] for kind in kinds} for part in parts])

    def _pass(
        self,
        examples: Sequence[Example],
        counter: GroupCounter,
        kinds: Set[str],
        mask: AttentionMask | None,
        title: str,
    ) -> tuple[GroupCounter, Outputs]:
        """Reads each batch's outputs, less its padding, while the devices already work on the next batches."""
        size = self._layout.pass_size
        own = self._layout.own_rows(size)
        options: dict[str, Any] = mask._asdict() if mask else {}
        options["attention"] = next((kind for kind in ("rollouts", "attention_maps") if kind in kinds), "none")
        pending = collections.deque[Outputs]()
        parts: list[Outputs] = []

        def read_oldest() -> None:
            on_devices = pending.popleft()
            count = min(size, len(examples) - len(parts) * size)
            parts.append(finite({kind: np.array(on_devices[kind])[:count] for kind in kinds}, title))
            advance(count)

        with (
            pipeline.eval_batches(examples, size=self.model.image_size, batch_size=size, own_rows=own) as read,
            contextlib.closing(sharding.prefetch(read, self._layout.put_eval)) as batches,
            self._progress(f"Evaluating {title}", "images", 0, len(examples)) as advance,
        ):
            for index, batch in enumerate(batches):
                if hosts.count() == 1 or index % BATCHES_BETWEEN_GATHERS == 0:
                    self._check_stop()
                counter, outputs = self._step(self.model.params, counter, batch, **options)
                pending.append(outputs)
                if len(pending) > BATCHES_IN_FLIGHT:
                    read_oldest()
            while pending:
                read_oldest()
        return counter, streams.joined(parts)

    def _through_head(self, images: ImageSet, features: np.ndarray) -> np.ndarray:
        """Returns the logits of cached features, and keeps their counts."""
        mesh = self._layout.mesh
        layout = sharding.BatchLayout(mesh, FEATURES_PER_DEVICE * mesh.size, FEATURES_PER_DEVICE)
        labels, attributes = _groups_of(images)
        counter = self._head_step.empty_counter()
        parts = []
        for start in range(0, len(features), layout.pass_size):
            count = min(layout.pass_size, len(features) - start)
            own = start + np.array(layout.own_rows(count), int)
            batch = layout.put_eval({"image": features[own], "label": labels[own], "attribute": attributes[own]})
            counter, outputs = self._head_step({"head": self.model.params["head"]}, counter, batch)
            parts.append({"logits": np.array(outputs["logits"])[:count]})
        self._keep_counts(images, None, counter)
        return finite(streams.joined(parts), images.name)["logits"]

    def _examples(self, images: ImageSet) -> Sequence[Example]:
        framing = self._framing
        if framing is None:
            return views.with_groups(images.examples(), *_groups_of(images))

        def framed(example: Example) -> Example:
            file = example["image"]
            return example | {"image": np.asarray(decode_and_prepare(f"{file!s:.300}", file, framing))}

        return grain.MapDataset.source(images.examples()).map(framed)

    def _keep_counts(self, images: ImageSet, mask: AttentionMask | None, counter: GroupCounter) -> None:
        totals = {name: np.array(values, int) for name, values in counter.compute().items()}
        self._counts[images.fingerprint, mask] = images.records, GroupCounts(**totals)


def on_devices(
    model: Pretrained,
    precision: str,
    batch_size: int,
    progress: Progress,
    frozen: bool = False,
    framing: Framing | None = None,
) -> FlaxClassifier:
    """Starts the devices, and returns a classifier whose weights are on all of them."""
    runtime.start()
    layout = runtime.eval_layout(model.image_size, batch_size)
    model = adapt.with_settings(model, dtype=np.dtype(hardware.compute_dtype(precision)))
    model = dataclasses.replace(model, params=sharding.replicate(model.params, layout.mesh))
    return FlaxClassifier(model, layout, progress, frozen=frozen, framing=framing)


def _groups_of(images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels and attributes. A whole stored split has no records, and no one asks for its counts."""
    if not images.records:
        zeros = np.zeros(len(images.digests), np.int32)
        return zeros, zeros
    labels, attributes = labels_and_attributes(images.records)
    return labels.astype(np.int32), attributes.astype(np.int32)


def finite(outputs: Outputs, title: str) -> Outputs:
    if not all(np.isfinite(rows).all() for rows in outputs.values()):
        raise DivergedError(f"The model's outputs on {title} are not finite.")
    return outputs
