"""Training the whole network on images, with checkpoints to resume from."""

import contextlib
import functools
import logging
from collections.abc import Iterator

import numpy as np

from vitspur.data import pipeline
from vitspur.errors import DivergedError, StoppedError
from vitspur.run import recipe
from vitspur.run.stepping import Examine, Loop, Outcome
from vitspur.training import compiling, devices, sharding, steps
from vitspur.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)


class FineTuning(Loop):
    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder.checkpoints, self.folder.check_claim)

    def run(self, examine: Examine) -> Outcome:
        shapes = self._begin()
        try:
            with self._saving_on_a_stop():
                self.train()
                step = self._best_step() or self.step
                state = self.state if step == self.step else self.checkpoints.restore(step, shapes)[0]
                outcome = self._outcome(state)
                examine(self.evaluator, sharding.whole(state.params))
            self.checkpoints.wait()
            return outcome
        except DivergedError as error:
            self.checkpoints.wait()
            saved = self.checkpoints.latest_step()
            kept = f"The last good checkpoint, of step {saved:,}, is kept." if saved else "Nothing had been saved yet."
            raise DivergedError(f"{error} {kept} {recipe.AGAINST_DIVERGENCE}") from None

    def close(self) -> None:
        self.checkpoints.close()
        super().close()

    def _begin(self) -> steps.TrainState:
        """Afresh, or from the last checkpoint. Returns the state's shapes."""
        model, layout, divided = self.model, self.layout, self.config.train.shard_weights
        passes = "one pass" if layout.passes == 1 else f"{layout.passes} passes"
        log.info(
            f"Running on {devices.describe()} in {np.dtype(model.network.dtype)}. "
            f"Each step takes {passes} of {layout.micro_batch} images per device; the first also compiles."
        )
        setting = self.sgd, layout.mesh, divided, self.loss
        self.train_step = steps.make_train_step(model.network, model.normalisation, *setting)
        self.scorer, shapes = self.evaluator, steps.state_shapes(model.params, *setting)
        if self.checkpoints.latest_step() is None:
            self.state = steps.place_initial_state(model.params, self.sgd, shapes, self.loss)
        else:
            self.state, self.history = self.checkpoints.restore_latest(shapes)
            self.step = self.resumed_from = int(self.state.step)
            log.info("Resuming from step %d.", self.step)
        if layout.passes == 1:  # Several passes already share their scratch memory.
            compiling.keep_cpu_scratch_memory()
        return shapes

    @contextlib.contextmanager
    def _saving_on_a_stop(self) -> Iterator[None]:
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
                sampling=self.sampling,
            ) as batches,
            contextlib.closing(sharding.prefetch(batches, self.layout.put_train)) as on_devices,
        ):
            yield on_devices
