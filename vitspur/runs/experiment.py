"""An experiment prepares, trains, examines, repairs and writes. `vitspur eval` restores in place of training."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import pipeline
from vitspur.buckets import Location
from vitspur.checks.background import augmentation
from vitspur.classifiers.network import FlaxClassifier
from vitspur.config import validate
from vitspur.data import preparation, sampling
from vitspur.data.records import Record, Source
from vitspur.devices import hosts, runtime, sharding
from vitspur.errors import InputError, explaining_out_of_memory
from vitspur.pipeline import Examination
from vitspur.progress import Progress, silent
from vitspur.repairs import planning, refitting
from vitspur.results import predictions
from vitspur.results.kept import Kept
from vitspur.results.run_folder import RunFolder
from vitspur.runs import inputs, outputs, provenance, stored_model
from vitspur.runs.inputs import RunInputs
from vitspur.runs.settings import merged_config
from vitspur.stats import metrics
from vitspur.stats.groups import groups_of
from vitspur.training import checkpoints, jtt, own_functions, recipe
from vitspur.training.job import Job, Trained
from vitspur.training.loop import train
from vitspur.training.own_functions import OwnFunctions
from vitspur.training.stopping import NOT_SAVED, SAVED, StopRequest
from vitspur.weights import adapt, loading, naming
from vitspur.weights.pretrained import SQUASHED, Pretrained

log = logging.getLogger(__name__)

TO_SAVE_MEMORY = (
    "Run the same command with a smaller --config.train.micro_batch_size or --config.eval.batch_size, or with "
    "--config.data.cropping=processes; the result does not depend on them."
)


class Experiment:
    """Making one checks every input and writes nothing to the workdir. `run` does the work.

    With `any_evaluation`, the folder's run may have begun with other splits or analyses in mind.
    A new run may be given the `source` that `preparation.read` has made of its config.
    `functions` are those that were given in Python; any that the config names by a file are read from there.
    """

    def __init__(
        self,
        config: ConfigDict,
        workdir: str | Location,
        progress: Progress = silent,
        any_evaluation: bool = False,
        source: Source | None = None,
        functions: OwnFunctions | None = None,
    ) -> None:
        validate(config)
        self.config = config
        self.folder = RunFolder(workdir, any_evaluation)
        runtime.start()
        with hosts.failing_together():
            network = naming.spec(config.model.name).network
            recipe.check(config, network)
            self.functions = own_functions.load(config, functions)
        runtime.check_hosts_agree(config, {})
        self.folder.check_settings(config)
        stored = self.folder.stored_config()
        kept = Kept.of(stored)
        recorded = loading.Origin(**stored["provenance"]["weights"]) if stored else None

        with hosts.failing_together():
            self.dataset = preparation.prepare(config, progress, kept.reading, source)
            self.inputs = inputs.read(config, self.dataset, network, progress)
            recorded_functions = own_functions.records(self.functions, config, self.dataset.source)
            model, origin = loading.load(
                config.model.name, config.model.weights, config.seed, recorded, kept.lenient_weights
            )
        if model.unfollowed and not stored:
            log.info(SQUASHED.format(model.unfollowed))
        fingerprints = {"data.source": self.dataset.fingerprint, "model.weights": origin.sha256}
        runtime.check_hosts_agree(config, fingerprints | self.inputs.fingerprints)
        model = adapt.with_image_size(model, config.data.image_size)
        model = adapt.with_new_head(model, self.dataset.source.classes, config.model.head_init, config.seed)
        self.model = adapt.with_settings(model, **recipe.network_settings(config))

        self.provenance = provenance.describe(config, self.dataset, self.model, origin)
        self.provenance["probes"] = self.inputs.fingerprints
        self.provenance["functions"] = recorded_functions
        self.folder.check_content(self.provenance)

    def run(self) -> dict[str, Any]:
        """Starts or resumes the run and returns its results, or returns those that it stored when it finished."""
        config = self.config
        folder = self.folder
        if folder.stored_results():
            stored, results = folder.finished()
            log.info("The run in %s is finished. These are its stored results.", folder.path)
            for notice in results.get("outdated", []):
                log.warning(notice)
            return results | provenance.labels(config, stored["provenance"])

        if config.train.swap and not folder.stored_config():
            augmentation.training_masks(self.inputs.context)  # It may refuse, so before the folder is made.
        with folder.claim(config, self.provenance) as began:
            for note in provenance.notes(config, began):
                log.info(note)
            for warning in recipe.warnings(config, self.dataset.source.has_attribute):
                log.warning(warning)
            stop = StopRequest(NOT_SAVED if config.train.frozen else SAVED)
            job = Job(config, folder, self.inputs.context, stop, self.functions)
            return _carry_out(job, self.inputs, began, self.model)


def reevaluate(workdir: str | Location, changes: Mapping[str, Any], progress: Progress = silent) -> dict[str, Any]:
    """Evaluates a finished run again, from its data and its checkpoint. Stored splits keep their figures."""
    folder = RunFolder(workdir)
    folder.finished()
    runtime.start()
    with folder.lock():
        config = merged_config(folder, changes)
        stored, results = folder.finished()
        began = stored["provenance"]
        with hosts.failing_together():
            dataset = preparation.prepare(config, progress, Kept.of(stored).reading)
            if dataset.fingerprint != began["data"]["fingerprint"]:
                raise InputError(
                    f"data.source: the images, labels or splits in {config.data.source} are not those that the run "
                    "had. Give those as --config.data.source=PATH. To classify others, use `vitspur export` and "
                    "`predict`."
                )
            given = inputs.read(config, dataset, stored_model.network_of(stored), progress)
        runtime.check_hosts_agree(config, given.fingerprints)
        job = Job(config, folder, given.context, StopRequest(NOT_SAVED))
        return _carry_out(job, given, began, stored_model.trained(folder), results)


def _carry_out(
    job: Job, given: RunInputs, began: dict[str, Any], model: Pretrained, stored: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Takes the steps that `train` and `eval` share. `began` is the provenance with which the run began.

    With the `stored` results of a finished run, `model` is that run's. Otherwise it is the one to train.
    """
    config = job.config
    model = adapt.with_settings(model, dtype=np.dtype(began["precision"]))  # `auto` keeps the meaning that it had.
    with job.stop.listening(), explaining_out_of_memory(TO_SAVE_MEMORY):
        classifier = _classifier(job, model)
        pipeline.announce(job.context.with_classifier(classifier))
        planning.announce(config, job.dataset, classifier)
        trained = _restore(job, classifier, stored) if stored else train(job, classifier, _sampling(job, model))

        context = job.context.with_classifier(trained.classifier, job.folder.analyses)
        examination = pipeline.examine(context, stored)
        if stored and stored["repair"] and given.repairs.evidence:
            _refuse_a_lesser_repair(examination)
        attribute_from = recipe.attribute_from(config, job.dataset.source.has_attribute)
        refits = refitting.refit(given.repairs, context, config, trained.classifier.head, attribute_from)
    return outputs.write(job, began, given.fingerprints, trained, examination, refits)


def _refuse_a_lesser_repair(examination: Examination) -> None:
    """Refuses to fit a stored repair anew without the evidence that it was fitted on."""
    for check in examination.kept:
        if check.will_run(examination.context):
            raise InputError(
                f"This run's repair rests on the check {check.name}, which cannot run now, so its results stay as they "
                "are. Connect to the hub, or give the weights' folders as eval.mask_weights and eval.word_weights."
            )


def _classifier(job: Job, model: Pretrained) -> FlaxClassifier:
    config = job.config
    # Unless `eval.batch_size` is set, a micro-batch that the user set holds here too.
    layout = runtime.eval_layout(config.data.image_size, config.eval.batch_size, config.train.micro_batch_size)
    return FlaxClassifier(
        model,
        layout,
        job.progress,
        check_stop=lambda: job.stop.check(job.stop.step),
        frozen=config.train.frozen,
        num_attributes=len(job.dataset.source.attributes),
    )


def _sampling(job: Job, model: Pretrained) -> sampling.Sampling:
    """Returns the order of the training images. For JTT's, a first model is trained."""
    config = job.config
    images = job.dataset.images("train")
    if config.train.sampler != "jtt":
        return sampling.named(config.train.sampler, images.records, config.seed)
    if not jtt.stored(job.folder):
        plain = dataclasses.replace(job, config=jtt.first_stage(config), folder=job.folder.first_stage())
        first = train(plain, _classifier(plain, model), sampling.named("uniform", images.records, config.seed))
        jtt.store_errors(plain.config, job.folder, images.records, first.classifier.logits(images), first.history)
    return jtt.sampling(job.folder, images.records)


def _restore(job: Job, on_host: FlaxClassifier, results: Mapping[str, Any]) -> Trained:
    """Returns a finished run's model, which knows the stored logits of each split whose predictions are intact."""
    classifier = on_host.with_params(sharding.replicate(on_host.model.params, sharding.data_mesh()))
    kept = []
    for split, result in results["splits"].items():
        images = job.dataset.images(split)
        if logits := _stored_logits(job, split, images.records, result):
            classifier.remember(images, np.array(logits, np.float32))
            kept.append(split)
    history = checkpoints.read_history(job.folder.checkpoints)
    return Trained(classifier, results["step"], results["resumed_from"], history, tuple(kept))


@hosts.on_leader
def _stored_logits(job: Job, split: str, records: Sequence[Record], result: Mapping[str, Any]) -> list[Any] | None:
    """Returns None if the split's predictions are gone, or disagree with its stored `result`."""
    logits = predictions.read_logits(job.folder.predictions / f"{split}.csv", records)
    groups = groups_of(job.dataset.source)
    if logits is None or logits.shape[1:] != (len(groups.classes),):
        return None
    recounted = metrics.accuracy(logits, records, groups)
    return logits.tolist() if _counts(recounted) == _counts(result) else None


def _counts(result: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    return {name: (group["count"], group["correct"]) for name, group in result["groups"].items()}
