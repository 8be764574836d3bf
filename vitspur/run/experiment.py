"""One run, from its config to its results."""

import logging
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.buckets import Location
from vitspur.config import validate
from vitspur.models import zoo
from vitspur.models.layers import Params
from vitspur.progress import Progress, silent
from vitspur.run import analyses, data, loop, outputs, probes, provenance, recipe, runtime
from vitspur.run.evaluation import Evaluator
from vitspur.run.folder import RunFolder
from vitspur.training import hosts
from vitspur.weights import adapt, loading

log = logging.getLogger(__name__)


class Experiment:
    """Making one checks every input and writes nothing to the workdir. `run` does the work.

    With `any_evaluation`, the folder's run may have begun with other splits or analyses in mind.
    """

    def __init__(
        self, config: ConfigDict, workdir: str | Location, progress: Progress = silent, any_evaluation: bool = False
    ) -> None:
        validate(config)
        zoo.check_image_size(config.model.name, config.data.image_size)
        self.config, self.progress = config, progress
        self.folder = RunFolder(workdir, any_evaluation)
        runtime.start()
        runtime.check_hosts_agree(config, {})
        self.folder.check_settings(config)

        with hosts.failing_together():
            self.dataset = data.prepare(config, progress)
            self.probes = probes.read(config, self.dataset, progress)
            model, origin = loading.load(config.model.name, config.model.weights, config.seed)
        inputs = {"data.source": self.dataset.fingerprint, "model.weights": origin.sha256, **self.probes.fingerprints}
        runtime.check_hosts_agree(config, inputs)
        model = adapt.with_image_size(model, config.data.image_size)
        model = adapt.with_new_head(model, self.dataset.source.classes, config.model.head_init, config.seed)
        self.model = adapt.with_settings(model, **recipe.network_settings(config))

        self.provenance = provenance.describe(config, self.dataset, self.model, origin)
        self.provenance["probes"] = self.probes.fingerprints
        self.folder.check_content(self.provenance)

    def run(self) -> dict[str, Any]:
        """Starts, resumes, or returns what a finished run stored."""
        if results := self.folder.stored_results():
            log.info("The run in %s is finished. These are its stored results.", self.folder.path)
            if "skipped" not in results:
                log.info("It is older than the analyses. `vitspur eval` adds them.")
            if self.config.refit.method != "none" and "refit" not in results:
                log.info("It is older than the repairs. `vitspur eval` adds one, given refit.method.")
            return results
        with self.folder.claim(self.config, self.provenance) as began:
            for note in provenance.notes(self.config, began):
                log.info(note)
            for warning in recipe.warnings(self.config, self.dataset.source.has_attribute):
                log.warning(warning)
            # `auto` keeps the meaning that it had when the run began.
            model = adapt.with_settings(self.model, dtype=np.dtype(began["precision"]))
            found: list[analyses.Found] = []

            def examine(evaluator: Evaluator, params: Params) -> None:
                found.append(analyses.run(self.config, self.folder, self.probes, evaluator, params))

            with runtime.explaining_out_of_memory():
                outcome = loop.train_and_evaluate(self.config, self.folder, self.dataset, model, self.progress, examine)
            return outputs.write(self.config, self.folder, self.dataset, began, outcome, found[0])
