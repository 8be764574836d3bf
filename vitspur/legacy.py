"""These released functions and classes are no longer used here. They are built on what replaced them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from vitspur.analysis import metrics
from vitspur.analysis.groups import Groups, groups_of
from vitspur.data.store import Dataset
from vitspur.evaluators.groups import scalars
from vitspur.models.layers import Kernels, Params
from vitspur.models.zoo import Network, Normalisation
from vitspur.predictors.base import AttentionMask
from vitspur.predictors.network import FlaxPredictor
from vitspur.progress import Progress
from vitspur.training import compiling, sharding
from vitspur.training.sharding import Batch
from vitspur.training.steps import TrainState, example_losses
from vitspur.weights.pretrained import Pretrained


def model_type(network: Network) -> str:
    return network.family.name


def fixed_settings(network: Network) -> dict[str, Any]:
    return network.family.fixed_settings(network)


def summed_loss(params: Params, network: Network, pixels: jax.Array, batch: Batch, kernels: Kernels = "plain") -> Any:
    return example_losses(params, network, pixels, batch, kernels).sum()


def make_eval_step(
    network: Network, normalise: Normalisation, num_attributes: int, mesh: Mesh, attention_metric: str = "chebyshev"
) -> Callable[..., tuple[Any, jax.Array]]:
    """Returns a function from a batch of `BatchLayout.put_eval` to its metrics and logits."""
    groups = Groups(
        ("",) * network.num_classes, ("",) * num_attributes, np.zeros((network.num_classes, num_attributes))
    )

    def forward(params: Params, batch: Batch, distance: int | None) -> tuple[jax.Array, ...]:
        masking = {} if distance is None else {"attention_distance": distance, "attention_metric": attention_metric}
        logits = network.run(params, normalise(batch["image"]), kernels=compiling.inference_kernels(mesh), **masking)
        return logits, batch["label"], batch["attribute"], batch["mask"]

    def eval_step(params: Params, batch: Batch, distance: int | None = None) -> tuple[Any, jax.Array]:
        *columns, real = jax.device_get(outputs := jitted(params, batch, distance))
        logits, labels, attributes = (column[real] for column in columns)
        return metrics.measure(logits, labels, attributes, groups), outputs[0]

    jitted = compiling.jit(forward, out_shardings=sharding.replicated(mesh))
    return eval_step


@dataclasses.dataclass(frozen=True)
class Evaluation:
    split: str
    step: int
    result: dict[str, Any]
    loss: float
    logits: np.ndarray

    def scalars(self) -> dict[str, float]:
        return scalars(self.split, self.result | {"loss": self.loss})


@dataclasses.dataclass
class Evaluator:
    """Takes the parameters with each call, where a predictor holds them."""

    dataset: Dataset
    model: Pretrained
    layout: sharding.BatchLayout
    progress: Progress
    between_batches: Callable[[], None]
    attention_metric: str = "chebyshev"

    def __post_init__(self) -> None:
        self._predictor = FlaxPredictor(self.model, self.layout, self.progress, self.between_batches)

    def __call__(self, state: TrainState, split: str) -> Evaluation:
        return self.evaluate(sharding.whole(state.params), int(state.step), split)

    def evaluate(self, params: Params, step: int, split: str) -> Evaluation:
        logits = self._predictor.with_params(params).logits(self.dataset.images(split))
        result = metrics.score(logits, self.dataset.records(split), groups_of(self.dataset.source))
        return Evaluation(split, step, result, result.pop("loss"), logits)

    def logits(self, params: Params, examples: Sequence[Any], what: str, distance: int | None = None) -> np.ndarray:
        mask = None if distance is None else AttentionMask(distance, self.attention_metric)
        features = np.concatenate(list(self._each("features", params, examples, what, mask)))
        return self._predictor.with_params(params).head.logits(features)

    def features(self, params: Params, examples: Sequence[Any], what: str) -> np.ndarray:
        return np.concatenate(list(self._each("features", params, examples, what)))

    def rollouts(self, params: Params, examples: Sequence[Any], what: str) -> np.ndarray:
        return np.concatenate(list(self._each("rollouts", params, examples, what)))

    def attention_maps(self, params: Params, examples: Sequence[Any], what: str) -> Iterator[np.ndarray]:
        return self._each("attention_maps", params, examples, what)

    def _each(self, kind: str, params: Params, examples: Sequence[Any], what: str, mask: Any = None) -> Iterator[Any]:
        predictor = self._predictor.with_params(params)
        return (outputs[kind] for outputs in predictor.batches(examples, {kind}, mask, what))
