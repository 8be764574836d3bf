"""Scoring a split."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from vitspur.analysis.groups import SplitResult, summarise
from vitspur.data import pipeline
from vitspur.data.store import Dataset
from vitspur.errors import DivergedError
from vitspur.progress import Progress
from vitspur.run.data import groups_of
from vitspur.training.metrics import make_eval_step
from vitspur.training.sharding import BatchLayout, prefetch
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


@dataclasses.dataclass
class Evaluator:
    dataset: Dataset
    model: Pretrained
    layout: BatchLayout
    progress: Progress
    between_batches: Callable[[], None]

    def __post_init__(self) -> None:
        self._groups = groups_of(self.dataset.source)
        self._eval_step = make_eval_step(
            self.model.network, self.model.normalisation, len(self._groups.attributes), self.layout.mesh
        )
        self._latest: dict[str, Evaluation] = {}

    def __call__(self, state: TrainState, split: str) -> Evaluation:
        if split not in self._latest or self._latest[split].step != int(state.step):
            self._latest[split] = self._evaluate(state, split)
        return self._latest[split]

    def _evaluate(self, state: TrainState, split: str) -> Evaluation:
        examples, size = self.dataset.examples(split), self.layout.pass_size
        total, parts = None, []
        with (
            pipeline.eval_batches(examples, size=self.model.image_size, batch_size=size) as batches,
            contextlib.closing(prefetch(batches, self.layout.put_eval)) as on_devices,
            self.progress(f"Evaluating {split}", "images", 0, len(examples)) as advance,
        ):
            for index, batch in enumerate(on_devices):
                self.between_batches()
                metrics, logits = jax.device_get(self._eval_step(state.params, batch))
                total = metrics if total is None else total.merge(metrics)
                parts.append(logits[: len(examples) - index * size])
                advance(len(parts[-1]))
        assert total is not None, "empty splits are refused before training"
        computed, logits, step = total.compute(), np.concatenate(parts), int(state.step)
        if not (np.isfinite(logits).all() and np.isfinite(computed["loss"])):
            raise DivergedError(f"The model's outputs on {split} are not finite at step {step:,}.")
        result = summarise(np.asarray(computed["confusion"]), self._groups)
        return Evaluation(split, step, result, float(computed["loss"]), logits)
