"""Passing images through a model: scoring a split, and whatever else the analyses ask of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from vitspur.analysis import minority
from vitspur.analysis.groups import SplitResult, summarise
from vitspur.analysis.rollout import class_token_map, rollout
from vitspur.data import pipeline
from vitspur.data.pipeline import Example
from vitspur.data.records import labels_and_attributes
from vitspur.data.store import Dataset
from vitspur.errors import DivergedError
from vitspur.models.layers import Params
from vitspur.models.vit import VisionTransformer
from vitspur.progress import Progress
from vitspur.run.data import groups_of
from vitspur.training import compiling
from vitspur.training.metrics import make_eval_step
from vitspur.training.sharding import Batch, BatchLayout, prefetch, replicated, whole
from vitspur.training.steps import TrainState
from vitspur.weights.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Evaluation:
    split: str
    step: int
    result: SplitResult
    loss: float
    logits: np.ndarray  # in the order of the split's records

    def scalars(self) -> dict[str, float]:
        result = self.result
        values: dict[str, Any] = {
            "loss": self.loss,
            "average": result["average"],
            "train_weighted_average": result["train_weighted_average"],
            "group_mean": result["group_mean"],
            "worst_group": result["worst_group"],
            **{f"group/{name}": group["accuracy"] for name, group in result["groups"].items()},
        }
        # `train/` belongs to the training steps, which see crops and dropout.
        prefix = "train_set" if self.split == "train" else self.split
        return {f"{prefix}/{name}": value for name, value in values.items() if value is not None}


class Scorer(Protocol):
    dataset: Dataset

    def __call__(self, state: TrainState, split: str) -> Evaluation: ...


def of_logits(dataset: Dataset, split: str, step: int, logits: np.ndarray) -> Evaluation:
    if not np.isfinite(logits).all():
        raise DivergedError(f"The model's outputs on {split} are not finite at step {step:,}.")
    groups, (labels, attributes) = groups_of(dataset.source), labels_and_attributes(dataset.records(split))
    result = summarise(groups.confusion(labels, attributes, logits.argmax(axis=-1)), groups)
    return Evaluation(
        split, step, result, minority.loss_and_accuracy(logits, labels, attributes, groups)["loss"], logits
    )


@dataclasses.dataclass
class Evaluator:
    dataset: Dataset
    model: Pretrained
    layout: BatchLayout
    progress: Progress
    between_batches: Callable[[], None]
    attention_metric: str = "chebyshev"

    def __post_init__(self) -> None:
        self._groups = groups_of(self.dataset.source)
        network, normalise = self.model.network, self.model.normalisation
        self._eval_step = make_eval_step(
            network, normalise, len(self._groups.attributes), self.layout.mesh, self.attention_metric
        )

        kernels = compiling.kernels(self.layout.mesh)

        def features_step(params: Params, batch: Batch) -> jax.Array:
            return network.run(params, normalise(batch["image"]), features_only=True, kernels=kernels)

        def rollout_step(params: Params, batch: Batch) -> tuple[Any, jax.Array]:
            assert isinstance(network, VisionTransformer)
            flow = rollout(network.attention(params, normalise(batch["image"])))
            return class_token_map(flow), flow

        everywhere = replicated(self.layout.mesh)
        self._features_step = compiling.jit(features_step, out_shardings=everywhere)
        self._rollout_step = compiling.jit(rollout_step, out_shardings=(everywhere, None))
        self._latest: dict[str, Evaluation] = {}

    def __call__(self, state: TrainState, split: str) -> Evaluation:
        if split not in self._latest or self._latest[split].step != int(state.step):
            self._latest[split] = self.evaluate(whole(state.params), int(state.step), split)
        return self._latest[split]

    def evaluate(self, params: Params, step: int, split: str) -> Evaluation:
        total, parts = None, []
        with self._batches(self.dataset.examples(split), split) as batches:
            for batch, count in batches:
                metrics, logits = jax.device_get(self._eval_step(params, batch))
                total = metrics if total is None else total.merge(metrics)
                parts.append(logits[:count])
        assert total is not None, "empty splits are refused before training"
        computed, logits = total.compute(), np.concatenate(parts)
        if not (np.isfinite(logits).all() and np.isfinite(computed["loss"])):
            raise DivergedError(f"The model's outputs on {split} are not finite at step {step:,}.")
        result = summarise(np.asarray(computed["confusion"]), self._groups)
        return Evaluation(split, step, result, float(computed["loss"]), logits)

    def logits(self, params: Params, examples: Sequence[Example], what: str, distance: int | None = None) -> np.ndarray:
        masking = () if distance is None else (distance,)
        return self._all(lambda batch: self._eval_step(params, batch, *masking)[1], examples, what)

    def features(self, params: Params, examples: Sequence[Example], what: str) -> np.ndarray:
        return self._all(lambda batch: self._features_step(params, batch), examples, what)

    def rollouts(self, params: Params, examples: Sequence[Example], what: str) -> np.ndarray:
        """Tokens squared for each image, so for a few only."""
        return self._all(lambda batch: whole(self._rollout_step(params, batch)[1]), examples, what)

    def attention_maps(self, params: Params, examples: Sequence[Example], what: str) -> Iterator[np.ndarray]:
        """The class token's, a batch at a time."""
        return self._each(lambda batch: self._rollout_step(params, batch)[0], examples, what)

    def _all(self, step: Callable[[Batch], jax.Array], examples: Sequence[Example], what: str) -> np.ndarray:
        return np.concatenate(list(self._each(step, examples, what)))

    def _each(self, step: Callable[[Batch], jax.Array], examples: Sequence[Example], what: str) -> Iterator[np.ndarray]:
        with self._batches(examples, what) as batches:
            for batch, count in batches:
                rows = np.array(step(batch))[:count]
                if not np.isfinite(rows).all():
                    raise DivergedError(f"The model's outputs on {what} are not finite.")
                yield rows

    @contextlib.contextmanager
    def _batches(self, examples: Sequence[Example], what: str) -> Iterator[Iterator[tuple[Batch, int]]]:
        """Each on the devices, with its number of real rows."""
        size = self.layout.pass_size
        own = self.layout.own_rows(size)

        def counted() -> Iterator[tuple[Batch, int]]:
            for index, batch in enumerate(on_devices):
                self.between_batches()
                yield batch, (count := min(size, len(examples) - index * size))
                advance(count)

        with (
            pipeline.eval_batches(examples, size=self.model.image_size, batch_size=size, own_rows=own) as batches,
            contextlib.closing(prefetch(batches, self.layout.put_eval)) as on_devices,
            self.progress(f"Evaluating {what}", "images", 0, len(examples)) as advance,
        ):
            yield counted()
