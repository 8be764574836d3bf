"""One run, from its config to its results."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from vitspur.config import validate
from vitspur.errors import InputError, VitspurError
from vitspur.models import zoo
from vitspur.progress import Progress, silent
from vitspur.run import data, loop, outputs, provenance, recipe
from vitspur.run.folder import RunFolder
from vitspur.training import compiling
from vitspur.weights import adapt, loading

log = logging.getLogger(__name__)


class Experiment:
    """Making one checks every input and writes nothing to the workdir. `run` does the work."""

    def __init__(self, config: ConfigDict, workdir: str | Path, progress: Progress = silent) -> None:
        validate(config)
        zoo.check_image_size(config.model.name, config.data.image_size)
        self.config, self.progress = config, progress
        self.folder = RunFolder(workdir)
        self.folder.check_settings(config)
        compiling.use_persistent_cache()
        compiling.run_cpu_steps_inline()
        if jax.process_count() > 1:
            raise InputError(
                f"This job spans {jax.process_count()} hosts, and vitspur runs on one. Use a single-host machine."
            )

        self.dataset = data.prepare(config, progress)
        model, origin = loading.load(config.model.name, config.model.weights, config.seed)
        model = adapt.with_image_size(model, config.data.image_size)
        model = adapt.with_new_head(model, self.dataset.source.classes, config.model.head_init, config.seed)
        self.model = adapt.with_settings(model, **recipe.network_settings(config))

        self.provenance = provenance.describe(config, self.dataset, self.model, origin)
        self.folder.check_content(self.provenance)

    def run(self) -> dict[str, Any]:
        """Starts, resumes, or returns what a finished run stored."""
        if results := self.folder.stored_results():
            log.info("The run in %s is finished. These are its stored results.", self.folder.path)
            return results
        with self.folder.claim(self.config, self.provenance) as began:
            for note in provenance.notes(self.config, began):
                log.info(note)
            # `auto` keeps the meaning that it had when the run began.
            model = adapt.with_settings(self.model, dtype=np.dtype(began["precision"]))
            try:
                outcome = loop.train_and_evaluate(self.config, self.folder, self.dataset, model, self.progress)
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                raise VitspurError(
                    "The device ran out of memory. Run the same command with a smaller "
                    "--config.train.micro_batch_size; the result does not depend on it."
                ) from None
            return outputs.write(self.config, self.folder, self.dataset, began, outcome)
