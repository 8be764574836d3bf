"""The training loop."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator

import numpy as np
from ml_collections import ConfigDict

from vitspur.data import pipeline
from vitspur.data.records import SPLITS
from vitspur.data.store import Dataset
from vitspur.errors import DivergedError, StoppedError
from vitspur.models.layers import Params
from vitspur.progress import Progress
from vitspur.report.history import Entry, History, curve
from vitspur.report.tensorboard import Board
from vitspur.run import epochs, recipe, runtime
from vitspur.run.evaluation import Evaluation, Evaluator
from vitspur.run.folder import RunFolder
from vitspur.run.stopping import StopRequest
from vitspur.training import compiling, devices, hosts, sharding, steps
from vitspur.training.checkpoints import Checkpoints
from vitspur.weights.pretrained import Pretrained

log = logging.getLogger(__name__)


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


def train_and_evaluate(
    config: ConfigDict,
    folder: RunFolder,
    dataset: Dataset,
    model: Pretrained,
    progress: Progress,
    examine: Callable[[Evaluator, Params], None] = lambda evaluator, params: None,
) -> Outcome:
    """`examine` gets the weights that were scored, while they are still on the devices."""
    loop = _Loop(config, folder, dataset, model, progress)
    with loop.stop.listening(), contextlib.closing(loop):
        try:
            with loop.saving_on_a_stop():
                loop.train()
                outcome = loop.evaluate(examine)
            loop.checkpoints.wait()
            return outcome
        except DivergedError as error:
            loop.checkpoints.wait()
            saved = loop.checkpoints.latest_step()
            kept = f"The last good checkpoint, of step {saved:,}, is kept." if saved else "Nothing had been saved yet."
            raise DivergedError(
                f"{error} {kept} Lower train.learning_rate or set train.clip_norm, in a new --workdir."
            ) from None


def _announce(layout: sharding.BatchLayout, model: Pretrained) -> None:
    passes = "one pass" if layout.passes == 1 else f"{layout.passes} passes"
    log.info(
        f"Running on {devices.describe()} in {np.dtype(model.network.dtype)}. "
        f"Each step takes {passes} of {layout.micro_batch} images per device; the first also compiles."
    )


class _Loop:
    def __init__(
        self, config: ConfigDict, folder: RunFolder, dataset: Dataset, model: Pretrained, progress: Progress
    ) -> None:
        self.config, self.dataset, self.progress = config, dataset, progress
        self.layout = runtime.batch_layout(config, model)
        _announce(self.layout, model)
        mesh, self.epoch_size = self.layout.mesh, len(dataset.records("train"))
        self.schedule, sgd, divided = recipe.schedule(config), recipe.sgd(config), config.train.shard_weights
        self.train_step = steps.make_train_step(model.network, model.normalisation, sgd, mesh, divided)
        self.stop = StopRequest()
        self.evaluator = Evaluator(
            dataset, model, self.layout, progress, self._check_stop, config.eval.attention_metric
        )

        self.checkpoints = Checkpoints(folder.checkpoints, folder.check_claim)
        self.resumed_from = self.checkpoints.latest_step()
        self.state_shapes = steps.state_shapes(model.params, sgd, mesh, divided)
        self.history: History = []
        if self.resumed_from is None:
            self.state = steps.place_initial_state(model.params, sgd, self.state_shapes)
        else:
            log.info("Resuming from step %d.", self.resumed_from)
            self.state, self.history = self.checkpoints.restore(self.resumed_from, self.state_shapes)
        self.step = self.resumed_from or 0
        self.board = Board(folder.tensorboard, self.history) if hosts.is_leader() else None
        if self.layout.passes == 1:  # Several passes already share their scratch memory.
            compiling.keep_cpu_scratch_memory()

    def train(self) -> None:
        train = self.config.train
        if self.resumed_from:
            self._validate_and_save()  # The last attempt may have been stopped while it validated.
        with self._batches() as batches, self.progress("Training", "steps", self.step, train.steps) as advance:
            while self.step < train.steps:
                logged = self._update(batches)
                advance(1, f"loss {logged['train/loss']:.4f}, {logged['speed/images_per_second']:,.1f} images/s")
                self._check_stop()
                self._validate_and_save()

    @contextlib.contextmanager
    def saving_on_a_stop(self) -> Iterator[None]:
        try:
            yield
        except StoppedError:
            self._save()
            self.checkpoints.wait()
            raise

    def _save(self) -> None:
        if not steps.all_finite(self.state.params):
            raise DivergedError(f"The weights are not finite after step {self.step:,}.")
        self.checkpoints.save(self.step, self.state, self.history, pinned=self._best_step())

    def close(self) -> None:
        self.checkpoints.close()
        if self.board:
            self.board.close()

    def evaluate(self, examine: Callable[[Evaluator, Params], None]) -> Outcome:
        step, state = self._best_step() or self.step, self.state
        if step != self.step:
            state, _ = self.checkpoints.restore(step, self.state_shapes)
        evaluations = [self.evaluator(state, split) for split in dict.fromkeys(self.config.eval.splits)]
        for evaluation in evaluations:
            if evaluation.split != "val" or not self.config.train.eval_every:
                self._log(step, evaluation.scalars())
        examine(self.evaluator, sharding.whole(state.params))
        return Outcome(step, self.resumed_from, evaluations, self.history)

    @contextlib.contextmanager
    def _batches(self) -> Iterator[Iterator[sharding.Batch]]:
        config = self.config
        with (
            pipeline.train_batches(
                self.dataset.examples("train"),
                size=config.data.image_size,
                batch_size=config.train.batch_size,
                crop=config.data.augmentation != "none",
                precrop_size=recipe.precrop_size(config),
                seed=config.seed,
                first_step=self.step,
                own_rows=self.layout.own_rows(config.train.batch_size),
            ) as batches,
            contextlib.closing(sharding.prefetch(batches, self.layout.put_train)) as on_devices,
        ):
            yield on_devices

    def _update(self, batches: Iterator[sharding.Batch]) -> dict[str, float]:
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
        epoch = train.epoch_curves and epochs.completed(self.step, train.batch_size, self.epoch_size)
        if epoch and self.step not in curve(self.history, epochs.TAG):
            self._log(self.step, epochs.scalars(epoch, self.evaluator, self.state))
        best = False
        if validation_due and self.step not in curve(self.history, "val/average"):
            evaluation = self.evaluator(self.state, "val")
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
