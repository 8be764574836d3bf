"""An experiment prepares, trains, evaluates, repairs and writes. `vitspur eval` restores in place of training."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import export, outputs, probes
from vitspur.analysis import metrics
from vitspur.analysis.groups import groups_of
from vitspur.buckets import Location
from vitspur.config import validate
from vitspur.data import preparation
from vitspur.data.records import Record, Source
from vitspur.data.sampling import Sampling, named
from vitspur.errors import InputError, explaining_out_of_memory
from vitspur.evaluators.base import Findings
from vitspur.job import Job, Trained
from vitspur.models import zoo
from vitspur.predictors.network import FlaxPredictor
from vitspur.progress import Progress, silent
from vitspur.repair import augmentation, jtt, refitting
from vitspur.report import predictions
from vitspur.train import train
from vitspur.training import checkpoints, hosts, recipe, runtime, sharding
from vitspur.training.stopping import NOT_SAVED, SAVED, StopRequest
from vitspur.weights import adapt, loading
from vitspur.weights.pretrained import SQUASHED, Pretrained
from vitspur.workdir import provenance
from vitspur.workdir.folder import RunFolder
from vitspur.workdir.settings import merged_config

log = logging.getLogger(__name__)

TO_SAVE_MEMORY = (
    "Run the same command with a smaller --config.train.micro_batch_size or --config.eval.batch_size, or with "
    "--config.data.cropping=processes; the result does not depend on them."
)


class Experiment:
    """Making one checks every input and writes nothing to the workdir. `run` does the work.

    With `any_evaluation`, the folder's run may have begun with other splits or analyses in mind.
    A new run may be given the `source` that `preparation.read` has made of its config.
    """

    def __init__(
        self,
        config: ConfigDict,
        workdir: str | Location,
        progress: Progress = silent,
        any_evaluation: bool = False,
        source: Source | None = None,
    ) -> None:
        validate(config)
        zoo.check_image_size(config.model.name, config.data.image_size)
        self.config, self.progress = config, progress
        self.folder = RunFolder(workdir, any_evaluation)
        runtime.start()
        runtime.check_hosts_agree(config, {})
        self.folder.check_settings(config)
        stored = self.folder.stored_config()
        recorded = loading.Origin(**stored["provenance"]["weights"]) if stored else None

        with hosts.failing_together():
            self.dataset = preparation.prepare(config, progress, stored, source)
            self.probes = probes.read(config, self.dataset, progress)
            as_before = stored is not None and "infer_layout" not in stored["data"]
            model, origin = loading.load(config.model.name, config.model.weights, config.seed, recorded, as_before)
        if model.unfollowed and not stored:
            log.info(SQUASHED.format(model.unfollowed))
        inputs = {"data.source": self.dataset.fingerprint, "model.weights": origin.sha256, **self.probes.fingerprints}
        runtime.check_hosts_agree(config, inputs)
        model = adapt.with_image_size(model, config.data.image_size)
        model = adapt.with_new_head(model, self.dataset.source.classes, config.model.head_init, config.seed)
        self.model = adapt.with_settings(model, **recipe.network_settings(config))

        self.provenance = provenance.describe(config, self.dataset, self.model, origin)
        self.provenance["probes"] = self.probes.fingerprints
        self.folder.check_content(self.provenance)

    def run(self) -> dict[str, Any]:
        """Starts or resumes the run and returns its results, or returns those that it stored when it finished."""
        config, folder, dataset = self.config, self.folder, self.dataset
        if results := folder.stored_results():
            log.info("The run in %s is finished. These are its stored results.", folder.path)
            if "skipped" not in results:
                log.info("It is older than the analyses. `vitspur eval` adds them.")
            if "verdict" not in results:
                log.warning("Its closing sentence is from a test that raised false alarms. `vitspur eval` corrects it.")
            if config.refit.method != "none" and "refit" not in results:
                log.info("It is older than the repairs. `vitspur eval` adds one, given refit.method.")
            return provenance.relabelled(results, config, folder.finished()[0]["provenance"])
        if config.train.swap and not folder.stored_config():
            augmentation.check(self.dataset, self.probes.annotators)
        with folder.claim(config, self.provenance) as began:
            for note in provenance.notes(config, began):
                log.info(note)
            for warning in recipe.warnings(config, dataset.source.has_attribute):
                log.warning(warning)
            stop = StopRequest(NOT_SAVED if config.train.frozen else SAVED)
            return _carry_out(Job(config, folder, dataset, self.probes, began, self.progress, stop), self.model)


def reevaluate(workdir: str | Location, changes: Mapping[str, Any], progress: Progress = silent) -> dict[str, Any]:
    """Evaluates a finished run again, from its data and its checkpoint. Stored splits keep their figures."""
    folder = RunFolder(workdir)
    folder.finished()
    runtime.start()
    with folder.lock():
        config, (stored, results) = merged_config(folder, changes), folder.finished()
        began = stored["provenance"]
        with hosts.failing_together():
            dataset = preparation.prepare(config, progress, stored)
            if dataset.fingerprint != began["data"]["fingerprint"]:
                raise InputError(
                    f"data.source: the images, labels or splits in {config.data.source} are not those that the run "
                    "had. Give those as --config.data.source=PATH. To classify others, use `vitspur export` and "
                    "`predict`."
                )
            given = probes.read(config, dataset, progress)
        runtime.check_hosts_agree(config, given.fingerprints)
        job = Job(config, folder, dataset, given, began, progress, StopRequest(NOT_SAVED))
        return _carry_out(job, export.scored_model(folder), results)


def _carry_out(job: Job, model: Pretrained, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Takes the steps that `train` and `eval` share, once the inputs are checked and the folder is held.

    With the `stored` results of a finished run, `model` is that run's. Otherwise it is the one to train.
    """
    with job.stop.listening(), explaining_out_of_memory(TO_SAVE_MEMORY):
        predictor = _predictor(job, model)
        job.probes.suite.announce(predictor)
        refitting.announce(job.config, job.dataset, predictor)
        trained = _restore(job, predictor, stored) if stored else train(job, predictor, _sampling(job, model))
        findings = job.probes.suite.evaluate(trained.predictor, job.folder.analyses, stored)
        _refuse_a_lesser_repair(job, findings, stored)
        refits = refitting.run(job.config, job.dataset, trained.predictor, job.probes.groups, job.probes.annotators)
    return outputs.write(job, trained, findings, refits)


def _refuse_a_lesser_repair(job: Job, findings: Findings, stored: Mapping[str, Any] | None) -> None:
    """Refuses to fit a stored repair anew without the evidence that it was fitted on."""
    lost = [name for name in findings.kept if name in job.probes.suite.evaluators]
    if lost and stored and stored.get("repair") and refitting.infers(job.config, job.dataset, job.probes.groups):
        raise InputError(
            f"This run's repair rests on the check {lost[0]}, which cannot run now, so its results stay as they are. "
            "Connect to the hub, or give the folders of the weights as eval.mask_weights and eval.word_weights."
        )


def _predictor(job: Job, model: Pretrained) -> FlaxPredictor:
    model = adapt.with_settings(model, dtype=np.dtype(job.began["precision"]))  # `auto` keeps the meaning that it had.
    layout, stop = runtime.eval_layout(job.config), job.stop
    return FlaxPredictor(
        model,
        layout,
        job.progress,
        check_stop=lambda: stop.check(stop.step),
        frozen=job.config.train.frozen,
        num_attributes=len(job.dataset.source.attributes),
    )


def _sampling(job: Job, model: Pretrained) -> Sampling:
    """Returns the order of the training images. For JTT's, a first model is trained."""
    config, images = job.config, job.dataset.images("train")
    if config.train.sampler != "jtt":
        return named(config.train.sampler, images.records, config.seed)
    if not jtt.stored(job.folder):
        plain = dataclasses.replace(job, config=jtt.first_stage(config), folder=job.folder.first_stage())
        first = train(plain, _predictor(plain, model), named("uniform", images.records, config.seed))
        jtt.store_errors(plain.config, job.folder, images.records, first.predictor.logits(images), first.history)
    return jtt.sampling(job.folder, images.records)


def _restore(job: Job, on_host: FlaxPredictor, results: Mapping[str, Any]) -> Trained:
    """Returns a finished run's model, which knows the stored logits of each split whose predictions are intact."""
    predictor, kept = on_host.with_params(sharding.replicate(on_host.model.params, sharding.data_mesh())), []
    for split, result in results["splits"].items():
        images = job.dataset.images(split)
        if logits := _stored_logits(job, split, images.records, result):
            predictor.remember(images, np.array(logits, np.float32))
            kept.append(split)
    history = checkpoints.read_history(job.folder.checkpoints)
    return Trained(predictor, results["step"], results["resumed_from"], history, tuple(kept))


@hosts.on_leader
def _stored_logits(job: Job, split: str, records: Sequence[Record], result: Mapping[str, Any]) -> list[Any] | None:
    """Returns None if the split's predictions are gone, or disagree with its stored `result`."""
    logits, groups = (
        predictions.read_logits(job.folder.predictions / f"{split}.csv", records),
        groups_of(job.dataset.source),
    )
    if logits is None or logits.shape[1:] != (len(groups.classes),):
        return None
    now, then = (
        {name: (group["count"], group["correct"]) for name, group in one["groups"].items()}
        for one in (metrics.accuracy(logits, records, groups), result)
    )
    return logits.tolist() if now == then else None
