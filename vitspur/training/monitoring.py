"""The monitor keeps a run's history. It reads each step's figures one step late, so that the devices never wait."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from vitspur.classifiers.base import Classifier
from vitspur.config import flatten
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import labels_and_attributes
from vitspur.devices import hosts
from vitspur.devices.sharding import Batch
from vitspur.errors import DivergedError, StoppedError
from vitspur.results.history import Entry, History, curve
from vitspur.results.tensorboard import Board, split_scalars
from vitspur.stats import metrics, minority
from vitspur.stats.groups import groups_of
from vitspur.training import epochs
from vitspur.training.job import Job

log = logging.getLogger(__name__)


class _Unread(NamedTuple):
    step: int
    measured: dict[str, Any]
    waited: float
    ended: float | None  # known only if the step was over when its call returned, as on a CPU


class Monitor:
    def __init__(self, job: Job, history: History, epoch_size: int) -> None:
        self._job = job
        self._train = job.config.train
        self._dataset = job.dataset
        self._history = history
        self._epoch_size = epoch_size
        self._board = Board(job.folder.tensorboard, history) if hosts.is_leader() else None
        if self._board:
            self._board.write_settings(flatten(job.config))
        self._unread: _Unread | None = None
        self._squashed: dict[str, ImageSet] = {}
        self._began = 0.0  # when the devices were free for the unread step
        self.waited = 0.0  # seconds for the latest batch, if the devices had run out of work by the time that it came
        self.some_host_signalled = False

    @contextlib.contextmanager
    def showing(self, step: int) -> Iterator[None]:
        with self._job.progress("Training", "steps", step, self._train.steps) as self._advance:
            try:
                yield
            except StoppedError:
                self.catch_up()
                raise

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        started = time.perf_counter()
        batch = next(batches)
        if not self._unread:
            self._began = started
        idle = not self._unread or self._unread.measured["loss"].is_ready()
        self.waited = time.perf_counter() - started if idle else 0.0
        return batch

    def dispatched(self, step: int, measured: dict[str, Any]) -> None:
        """Logs the step before this one."""
        latest = _Unread(step, measured, self.waited, time.perf_counter() if measured["loss"].is_ready() else None)
        self.catch_up()
        self._unread = latest

    def catch_up(self) -> None:
        """Waits for the unread step and logs it. Raises if its figures are not finite."""
        unread = self._unread
        self._unread = None
        if not unread:
            return
        measured = jax.device_get(unread.measured)
        ended = unread.ended or time.perf_counter()
        seconds = max(ended - self._began, 1e-6)
        self._began = ended
        signal_number, waited = measured.pop("status", (0, unread.waited))
        self.some_host_signalled = bool(signal_number)
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(value := float(measured[name])):
                raise DivergedError(f"The {name.replace('_', ' ')} is not finite ({value}) at step {unread.step:,}.")
        speed = self._train.batch_size / seconds
        logged = {"speed/images_per_second": speed, "speed/waiting_for_data": min(float(waited) / seconds, 1.0)}
        self._log(unread.step, {f"train/{name}": float(value) for name, value in measured.items()} | logged)
        self._advance(1, f"loss {measured['loss']:.4f}, {speed:,.1f} images/s")

    def pauses_at(self, step: int) -> bool:
        return self.saves_at(step) or self._validates_at(step) or bool(self._epoch_ending_at(step))

    def saves_at(self, step: int) -> bool:
        return step == self._train.steps or bool(
            self._train.checkpoint_every and step % self._train.checkpoint_every == 0
        )

    def validate(self, step: int, classifier: Classifier) -> bool:
        """Logs what is due at this step and not yet in the history. Returns whether it is now the best step."""
        if (epoch := self._epoch_ending_at(step)) and step not in curve(self._history, epochs.TAG):
            scalars = {epochs.TAG: float(epoch)}
            for split in epochs.SPLITS:
                images = self._images(split)
                groups = groups_of(self._dataset.source)
                measured = minority.loss_and_accuracy(
                    classifier.logits(images), *labels_and_attributes(images.records), groups
                )
                scalars |= {f"epoch/{split}_{name}": value for name, value in measured.items()}
            self._log(step, scalars)
        if not self._validates_at(step) or step in curve(self._history, "val/average"):
            return False
        result = self._score(step, classifier, "val")
        worst = f"{result['worst_group']:.1%} ({result['worst_group_name']})"
        log.info(f"Step {step:,}, val: average {result['average']:.1%}, worst group {worst}.")
        return step == self.best_step()

    def best_step(self) -> int | None:
        """Returns the earliest step that is best on validation by `train.select`, or None if the rule is `last`."""
        if self._train.select == "last":
            return None
        scores = curve(self._history, f"val/{self._train.select.removeprefix('best_')}")
        return max(scores, key=scores.__getitem__, default=None)

    def score(self, step: int, chosen: Classifier) -> None:
        """Logs the chosen model's results on `eval.splits`. The checks then reuse these passes."""
        for split in dict.fromkeys(self._job.config.eval.splits):
            if split != "val" or not self._train.eval_every:
                self._score(step, chosen, split)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def _validates_at(self, step: int) -> bool:
        return bool(self._train.eval_every and (step == self._train.steps or step % self._train.eval_every == 0))

    def _epoch_ending_at(self, step: int) -> int:
        return self._train.epoch_curves and epochs.completed(step, self._train.batch_size, self._epoch_size)

    def _images(self, split: str) -> ImageSet:
        """Returns a split that is scored again and again, and so is decoded only the first time."""
        if self._train.frozen:  # Its features are cached.
            return self._dataset.images(split)
        if split not in self._squashed:
            self._squashed[split] = self._dataset.images(split).squashed(self._job.config.data.image_size)
        return self._squashed[split]

    def _score(self, step: int, classifier: Classifier, split: str) -> dict[str, Any]:
        images = self._images(split) if split == "val" else self._dataset.images(split)
        logits = classifier.logits(images)
        result = metrics.score(logits, images.records, groups_of(self._dataset.source), classifier.counts(images))
        self._log(step, split_scalars(split, result))
        return result

    def _log(self, step: int, scalars: dict[str, float]) -> None:
        self._history.append(Entry(step=step, time=time.time(), scalars=scalars))
        if self._board:
            self._board.write(self._history[-1])
