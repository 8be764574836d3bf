"""A finished run, evaluated again: more splits or analyses, and no training."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from ml_collections import ConfigDict

from vitspur.analysis.groups import SplitResult
from vitspur.buckets import Location
from vitspur.config import EVALUATION_KEYS, check_key, defaults, flatten, update, validate
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.progress import Progress, silent
from vitspur.report import predictions
from vitspur.run import analyses, data, export, outputs, probes, runtime
from vitspur.run.evaluation import Evaluation, Evaluator
from vitspur.run.folder import RunFolder
from vitspur.run.stepping import Outcome
from vitspur.run.stopping import NOT_SAVED, StopRequest
from vitspur.training import checkpoints, hosts, sharding
from vitspur.weights import adapt

CHANGEABLE = (*EVALUATION_KEYS, "data.source", "data.image_folder", "train.micro_batch_size")


def merged_config(folder: RunFolder, changes: Mapping[str, Any]) -> ConfigDict:
    """The run's settings as it was last evaluated, with `changes`. Lists grow, so that nothing is lost."""
    config, known = defaults(), flatten(defaults())
    earlier = flatten(folder.finished()[0]) | flatten(folder.stored_evaluation()["settings"])
    update(config, {key: value for key, value in earlier.items() if key in known})
    for key, value in changes.items():
        check_key(key)
        if key not in CHANGEABLE and value != flatten(config)[key]:
            raise InputError(
                f"{key} was {flatten(config)[key]!r} in training, and eval cannot change it. It takes the eval. keys, "
                f"{', '.join(key for key in CHANGEABLE if not key.startswith('eval.'))}."
            )
        merged = tuple(dict.fromkeys((*earlier.get(key, ()), *value))) if isinstance(value, tuple) else value
        update(config, {key: merged})
    if config.refit.method == "afr" and not config.data.holdout:
        raise InputError(
            "refit.method=afr needs training images that the model has not seen, and this run withheld none. "
            "Train again with --config.refit.method=afr, or take a method that needs none, such as ridge_class."
        )
    if config.refit.method == "none" and "refit.groups" not in changes:
        config.refit.groups = ""
    validate(config)
    return config


def reevaluate(workdir: str | Location, changes: Mapping[str, Any], progress: Progress = silent) -> dict[str, Any]:
    """Needs the run's data, but not its pretrained weights. Stored splits keep their figures."""
    folder = RunFolder(workdir)
    folder.finished()
    runtime.start()
    with folder.lock():
        config, (stored, results) = merged_config(folder, changes), folder.finished()
        began = stored["provenance"]
        with hosts.failing_together():
            dataset = _same_data(config, began, progress)
            given = probes.read(config, dataset, progress)
        runtime.check_hosts_agree(config, given.fingerprints)
        model = adapt.with_settings(export.scored_model(folder), dtype=np.dtype(began["precision"]))
        history, step = checkpoints.read_history(folder.checkpoints), results["step"]
        kept = {split: one for split in results["splits"] if (one := _stored(folder, dataset, results, split))}

        stop = StopRequest(NOT_SAVED)
        with stop.listening(), runtime.explaining_out_of_memory():
            layout = runtime.batch_layout(config, model)
            params = sharding.replicate(model.params, layout.mesh)
            model = dataclasses.replace(model, params=params)
            metric = config.eval.attention_metric
            evaluator = Evaluator(dataset, model, layout, progress, lambda: stop.check(step), metric)
            splits = dict.fromkeys(config.eval.splits)
            evaluations = [kept.get(split) or evaluator.evaluate(params, step, split) for split in splits]
            found = analyses.run(config, folder, given, evaluator, params)
        outcome = Outcome(step, results["resumed_from"], evaluations, history)
        return outputs.write(config, folder, dataset, began, outcome, found, already_written=kept)


def _same_data(config: ConfigDict, began: Mapping[str, Any], progress: Progress) -> Dataset:
    dataset = data.prepare(config, progress)
    if dataset.fingerprint != began["data"]["fingerprint"]:
        raise InputError(
            f"data.source: the images, labels or splits in {config.data.source} are not those that the run had. "
            "Give those as --config.data.source=PATH. To classify others, use `vitspur export` and `predict`."
        )
    return dataset


def _stored(folder: RunFolder, dataset: Dataset, results: Mapping[str, Any], split: str) -> Evaluation | None:
    """None if its predictions are gone or were changed."""

    @hosts.on_leader
    def read() -> list[list[float]] | None:
        logits = predictions.read_logits(folder.predictions / f"{split}.csv", dataset.records(split))
        return None if logits is None else logits.tolist()

    result, logits = dict(results["splits"][split]), read()
    if logits is None:
        return None
    loss = result.pop("loss")
    return Evaluation(split, results["step"], cast(SplitResult, result), loss, np.array(logits, np.float32))
