"""One of vitspur's own Flax networks is a predictor with every ability that its family has."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, Self

import jax
import numpy as np

from vitspur.analysis.heads import Head
from vitspur.analysis.rollout import class_token_map, rollout
from vitspur.data import pipeline, views
from vitspur.data.image_sets import ImageSet
from vitspur.errors import DivergedError
from vitspur.models.layers import Kernels, Params
from vitspur.models.zoo import Network
from vitspur.predictors import feature_cache
from vitspur.predictors.base import AttentionMask, Outputs, Predictor
from vitspur.progress import Progress
from vitspur.training import compiling, hosts, sharding
from vitspur.weights.pretrained import Pretrained, digest_of_weights

BATCHES_IN_FLIGHT = 2
# Several hosts must gather to learn of a stop, which makes them wait for each other.
BATCHES_BETWEEN_GATHERS = 16


def lacks(network: Network, name: str = "the model") -> dict[str, str]:
    reason = network.family.why_no_rollout
    return dict.fromkeys(("attention", "masking"), f"{name} {reason}") if reason else {}


def make_eval_step(model: Pretrained, layout: sharding.BatchLayout) -> Callable[..., dict[str, jax.Array]]:
    """Returns the jitted pass from a batch to `kinds`. The distance is traced, so a sweep compiles once."""
    network: Any = model.network
    normalise = model.normalisation

    def eval_step(
        params: Params,
        images: jax.Array,
        kinds: frozenset[str],
        distance: int | None = None,
        metric: str = "",
        *,
        kernels: Kernels,
    ) -> dict[str, Any]:
        if kinds == {"features"}:
            masking = {} if distance is None else {"attention_distance": distance, "attention_metric": metric}
            return {"features": network.run(params, normalise(images), features_only=True, kernels=kernels, **masking)}
        features, attention = network.features_and_attention(
            params, normalise(images), "rollouts" in kinds, kernels=kernels
        )
        flow = rollout(attention)
        outputs = {"features": features, "attention_maps": class_token_map(flow), "rollouts": flow}
        return {kind: outputs[kind] for kind in kinds}

    return compiling.inference(
        eval_step, layout.mesh, static_argnums=(2, 4), out_shardings=sharding.replicated(layout.mesh)
    )


class FlaxPredictor(Predictor):
    """The devices compute features and the host applies the head, so that cached features give the same logits.

    The model's parameters must be whole on the devices by the first pass. `check_stop` may raise between batches.
    With `frozen`, every pass without a mask goes through the cache; otherwise only those whose features are wanted.
    """

    def __init__(
        self,
        model: Pretrained,
        layout: sharding.BatchLayout,
        progress: Progress,
        check_stop: Callable[[], None] = lambda: None,
        frozen: bool = False,
    ) -> None:
        super().__init__(lacks(model.network))
        self.model, self._layout, self._progress = model, layout, progress
        self.grid = model.image_size // model.network.patch_size
        self._check_stop, self._frozen = check_stop, frozen
        self._step, self._cache = make_eval_step(model, layout), feature_cache.FeatureCache(model)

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

    def with_params(self, params: Params, final: bool = True) -> Self:
        """Returns a predictor that shares the compiled pass. Only for `final` weights does it keep what is expected."""
        other = copy.copy(self)
        other.model, other._known = dataclasses.replace(self.model, params=params), {}
        other._cache = feature_cache.FeatureCache(other.model)
        other._expected = self._expected if final else collections.defaultdict(set)
        return other

    def with_head(self, head: Params) -> Self:
        other = self.with_params(self.model.params | {"head": head})
        other._cache = self._cache  # Its digest of the backbone still holds.
        return other

    def batches(
        self, examples: Sequence[pipeline.Example], kinds: Set[str], mask: AttentionMask | None, title: str
    ) -> Iterator[Outputs]:
        """Yields each batch's outputs, less its padding, while the devices already work on the next batches."""
        layout, size, pending = self._layout, self._layout.pass_size, collections.deque[tuple[Any, int]]()

        def oldest() -> Outputs:
            on_devices, count = pending.popleft()
            outputs = {kind: np.array(rows)[:count] for kind, rows in on_devices.items()}
            advance(count)
            return _finite(outputs, title)

        own = layout.own_rows(size)
        with (
            pipeline.eval_batches(examples, size=self.model.image_size, batch_size=size, own_rows=own) as read,
            contextlib.closing(sharding.prefetch(read, layout.put_eval)) as batches,
            self._progress(f"Evaluating {title}", "images", 0, len(examples)) as advance,
        ):
            for index, batch in enumerate(batches):
                if hosts.count() == 1 or index % BATCHES_BETWEEN_GATHERS == 0:
                    self._check_stop()
                outputs = self._step(self.model.params, batch["image"], frozenset(kinds), *(mask or ()))
                pending.append((outputs, min(size, len(examples) - index * size)))
                if len(pending) > BATCHES_IN_FLIGHT:
                    yield oldest()
            while pending:
                yield oldest()

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        examples, head, parts = images.examples(), self.head, []
        from_backbone, cached = {"features", *kinds} - {"logits"}, not mask and (self._frozen or "features" in kinds)
        starts, name = range(0, len(examples), feature_cache.PART), images.name
        name += f" at distance {mask.distance}" if mask else ""
        for number, start in enumerate(starts, start=1):
            rows = range(len(examples))[start : start + feature_cache.PART]
            digests = images.digests[rows.start : rows.stop]
            if not (part := self._cache.read(from_backbone, digests) if cached else None):
                title = name if len(starts) == 1 else f"{name}, part {number} of {len(starts)}"
                part = _joined(list(self.batches(views.rows_of(examples, rows), from_backbone, mask, title)))
                if cached:
                    self._cache.write(part, digests)
            with np.errstate(all="ignore"):
                part |= _finite({"logits": self._logits(head, part["features"])}, name)
            parts.append({kind: part[kind] for kind in kinds})
        return _joined(parts)

    def _logits(self, head: Head, features: np.ndarray) -> np.ndarray:
        return head.logits(features)


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return {kind: np.concatenate([part[kind] for part in parts]) for kind in parts[0]}


def _finite(outputs: Outputs, title: str) -> Outputs:
    if not all(np.isfinite(rows).all() for rows in outputs.values()):
        raise DivergedError(f"The model's outputs on {title} are not finite.")
    return outputs
