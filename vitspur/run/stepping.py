"""What every kind of training does: update, validate, log, and score the step that `train.select` picks."""

import abc
import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator

from ml_collections import ConfigDict

from vitspur.data.records import SPLITS
from vitspur.data.sampling import Sampling
from vitspur.data.store import Dataset
from vitspur.errors import DivergedError
from vitspur.models.layers import Params
from vitspur.progress import Progress
from vitspur.report.history import Entry, History, curve
from vitspur.report.tensorboard import Board
from vitspur.run import epochs, recipe, runtime
from vitspur.run.evaluation import Evaluation, Evaluator, Scorer
from vitspur.run.folder import RunFolder
from vitspur.run.stopping import StopRequest
from vitspur.training import hosts
from vitspur.training.sharding import Batch
from vitspur.training.steps import TrainState, TrainStep
from vitspur.weights.pretrained import Pretrained

log = logging.getLogger(__name__)

Examine = Callable[[Evaluator, Params], None]


@dataclasses.dataclass(frozen=True)
class Outcome:
    step: int  # of the checkpoint that was scored
    resumed_from: int | None
    evaluations: list[Evaluation]
    history: History

    @property
    def headline(self) -> Evaluation | None:
        """Test, or else the nearest thing to it."""
        return max(self.evaluations, key=lambda evaluation: SPLITS.index(evaluation.split), default=None)


class Loop(abc.ABC):
    # A subclass sets these by the time that it calls `train`.
    train_step: TrainStep
    state: TrainState
    scorer: Scorer

    def __init__(
        self,
        config: ConfigDict,
        folder: RunFolder,
        dataset: Dataset,
        model: Pretrained,
        progress: Progress,
        sampling: Sampling,
        stop: StopRequest,
    ) -> None:
        self.config, self.folder, self.dataset, self.model = config, folder, dataset, model
        self.progress, self.sampling, self.stop = progress, sampling, stop
        self.layout = runtime.batch_layout(config, model)
        self.evaluator = Evaluator(
            dataset, model, self.layout, progress, self._check_stop, config.eval.attention_metric
        )
        self.schedule, self.sgd = recipe.schedule(config), recipe.sgd(config)
        shape = len(dataset.source.classes), len(dataset.source.attributes)
        self.loss = recipe.loss(config, *sampling.by_group(dataset.records("train"), shape))
        self.step = 0
        self.resumed_from: int | None = None
        self.history: History = []
        self.board: Board | None = None

    @abc.abstractmethod
    def run(self, examine: Examine) -> Outcome:
        """`examine` gets the weights that were scored, while they are still on the devices."""

    @abc.abstractmethod
    def _batches(self) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """From `self.step` on."""

    @abc.abstractmethod
    def _save(self) -> None:
        """The state of `self.step`, which may turn out to be the one that is scored."""

    def close(self) -> None:
        if self.board:
            self.board.close()

    def train(self) -> None:
        self.board = Board(self.folder.tensorboard, self.history) if hosts.is_leader() else None
        total = self.config.train.steps
        if self.resumed_from:
            self._validate_and_save()  # The last attempt may have been stopped while it validated.
        with self._batches() as batches, self.progress("Training", "steps", self.step, total) as advance:
            while self.step < total:
                logged = self._update(batches)
                advance(1, f"loss {logged['train/loss']:.4f}, {logged['speed/images_per_second']:,.1f} images/s")
                self._check_stop()
                self._validate_and_save()

    def _outcome(self, state: TrainState) -> Outcome:
        step = int(state.step)
        evaluations = [self.scorer(state, split) for split in dict.fromkeys(self.config.eval.splits)]
        for evaluation in evaluations:
            if evaluation.split != "val" or not self.config.train.eval_every:
                self._log(step, evaluation.scalars())
        return Outcome(step, self.resumed_from, evaluations, self.history)

    def _update(self, batches: Iterator[Batch]) -> dict[str, float]:
        started, batch, fetched = time.perf_counter(), next(batches), time.perf_counter()
        self.state, measured = self.train_step(self.state, batch, self.config.seed)
        rate = self.schedule(self.step)
        self.step += 1
        scalars = {f"train/{name}": float(value) for name, value in (measured | {"learning_rate": rate}).items()}
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(value := scalars[f"train/{name}"]):
                raise DivergedError(f"The {name.replace('_', ' ')} is not finite ({value}) at step {self.step:,}.")
        seconds = time.perf_counter() - started
        scalars["speed/images_per_second"] = self.config.train.batch_size / seconds
        scalars["speed/waiting_for_data"] = hosts.largest(round(1e6 * (fetched - started) / seconds)) / 1e6
        self._log(self.step, scalars)
        return scalars

    def _validate_and_save(self) -> None:
        train, last = self.config.train, self.step == self.config.train.steps
        validation_due = train.eval_every and (last or self.step % train.eval_every == 0)
        epoch = train.epoch_curves and epochs.completed(self.step, train.batch_size, len(self.sampling.rows))
        if epoch and self.step not in curve(self.history, epochs.TAG):
            self._log(self.step, epochs.scalars(epoch, self.scorer, self.state))
        best = False
        if validation_due and self.step not in curve(self.history, "val/average"):
            evaluation = self.scorer(self.state, "val")
            self._log(self.step, evaluation.scalars())
            result, best = evaluation.result, self.step == self._best_step()
            worst = f"{result['worst_group']:.1%} ({result['worst_group_name']})"
            log.info(f"Step {self.step:,}, val: average {result['average']:.1%}, worst group {worst}.")
        if last or best or (train.checkpoint_every and self.step % train.checkpoint_every == 0):
            self._save()

    def _best_step(self) -> int | None:
        """By `train.select`, on validation; the earliest of equals. None if the rule is `last`."""
        if self.config.train.select == "last":
            return None
        scores = curve(self.history, f"val/{self.config.train.select.removeprefix('best_')}")
        return max(scores, key=scores.__getitem__, default=None)

    def _check_stop(self) -> None:
        self.stop.check(self.step)

    def _log(self, step: int, scalars: dict[str, float]) -> None:
        entry = Entry(step=step, time=time.time(), scalars=scalars)
        self.history.append(entry)
        if self.board:
            self.board.write(entry)
