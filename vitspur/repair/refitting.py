"""`refit.method` fits other heads for a trained model, each with its entry in `results.json` and its files."""

import dataclasses
import hashlib
import logging
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from vitspur import files
from vitspur.analysis import metrics, refit
from vitspur.analysis.groups import Groups, by_group, groups_of
from vitspur.analysis.heads import Head, Sample, Standardiser
from vitspur.analysis.scored import Scored
from vitspur.data.probes.relabelling import Relabelling
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.predictors import base
from vitspur.predictors.network import FlaxPredictor
from vitspur.report import predictions
from vitspur.training import recipe
from vitspur.workdir.folder import FORMAT_VERSION, RunFolder

log = logging.getLogger(__name__)

HEAD = "head.safetensors"
RELABELLED = "_relabelled"  # ends the name of a head that had `refit.groups`
# So that every fold leaves two, one to fit on and one to tune on.
LEAST_PER_CLASS = 3
KINDS = {"dfr": "DFR", "ridge": "Ridge regression", "afr": "AFR"}


@dataclasses.dataclass(frozen=True)
class Refits:
    entries: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    chosen: str | None = None  # the head that an export gets
    files: dict[str, str | bytes] = dataclasses.field(default_factory=dict)  # by their place in the folder `refit`
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)


def wanted(config: ConfigDict, dataset: Dataset) -> list[str]:
    if config.refit.method != "best":
        return [config.refit.method] if config.refit.method != "none" else []
    has_groups = dataset.source.has_attribute or config.refit.groups
    return [
        name
        for name, method in refit.METHODS.items()
        if (dataset.holdout if method.kind == "afr" else has_groups or not method.by_group)
    ]


def check(config: ConfigDict, dataset: Dataset) -> None:
    """Refuses, before any training, data with too few images of a class for the refit."""
    source = dataset.source
    counts = {split: source.group_counts(split).sum(axis=1) for split in ("train", "val")}
    counts["holdout"] = np.bincount(
        [record.label for record in dataset.holdout.values()], minlength=len(source.classes)
    )
    for name in wanted(config, dataset):
        for split in dict.fromkeys(["val", refit.METHODS[name].split]):
            if (fewest := counts[split].min()) < (least := 1 if split == "holdout" else LEAST_PER_CLASS):
                raise InputError(
                    f"refit.method={config.refit.method} needs {least} or more {split} images of each class, but "
                    f"{source.classes[counts[split].argmin()]} has {fewest}. Add some, or set refit.method=none."
                )


def announce(config: ConfigDict, dataset: Dataset, predictor: base.Predictor) -> None:
    for split in ("train", "val", *config.eval.splits) if wanted(config, dataset) else ():
        predictor.expect(dataset.images(split), "features")


def run(config: ConfigDict, dataset: Dataset, predictor: FlaxPredictor, relabelling: Relabelling | None) -> Refits:
    if not (names := wanted(config, dataset)):
        return Refits()
    groups = groups_of(relabelling.applied_to(dataset.source) if relabelling else dataset.source)

    def sample(split: str) -> Sample:
        found = base.sample(predictor, dataset.images(split))
        if not relabelling or split == "holdout":
            return found
        return dataclasses.replace(found, attributes=relabelling.attributes(dataset.records(split)))

    val, standardise, done = sample("val"), Standardiser.of(sample("train").features), Refits()
    for name in names:
        method, started = refit.METHODS[name], time.perf_counter()
        key = name + RELABELLED * bool(relabelling)
        log.info("Refitting the head: %s.", key)
        fitted = refit.refit(method, sample(method.split), val, standardise, predictor.head, config.seed)
        done.seconds[key] = time.perf_counter() - started
        done.files[f"{key}/{HEAD}"] = stored = _serialise(fitted.head)
        done.entries[key] = entry = _about(config, dataset, method, relabelling) | {
            "settings": fitted.settings,
            "head_sha256": hashlib.sha256(stored).hexdigest(),
            "cross_validated": _summary(val, fitted.held_out, groups),
        }
        for split in dict.fromkeys(config.eval.splits):
            logits, source = fitted.head.logits(predictor.features(dataset.images(split))), dataset.source
            entry[split] = metrics.score(logits, dataset.records(split), groups_of(source))
            table = predictions.render(dataset.records(split), logits, source.classes, source.attributes)
            done.files[f"{key}/{split}.csv"] = table

    rivals: dict[str | None, Mapping[str, Any]] = {key: one["cross_validated"] for key, one in done.entries.items()}
    if config.refit.method == "best":
        rivals = {None: _summary(val, predictor.head.predict(val.features), groups)} | rivals
    return dataclasses.replace(done, chosen=max(rivals, key=lambda key: selection_score(rivals[key])))


def selection_score(result: Mapping[str, Any]) -> tuple[float, float]:
    return result["worst_group"], result["group_mean"]


def stored_head(folder: RunFolder, results: Mapping[str, Any]) -> Head:
    name = results["refitted_head"]
    path = folder.refit / name / HEAD
    if not path.exists() or files.sha256(path) != results["refit"][name]["head_sha256"]:
        raise InputError(f"{path} is missing, or not the head that the results are of. `vitspur eval` fits it again.")
    return Head(**safetensors.numpy.load(path.read_bytes()))


def _summary(val: Sample, predicted: np.ndarray, groups: Groups) -> Mapping[str, Any]:
    return by_group(Scored(groups.classes, val.labels, predicted, units=val.units), val.attributes, groups)


def _serialise(head: Head) -> bytes:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in head._asdict().items()}
    return safetensors.numpy.save(tensors, {"format_version": str(FORMAT_VERSION)})


def _about(config: ConfigDict, dataset: Dataset, method: refit.Method, table: Relabelling | None) -> dict[str, Any]:
    has_attribute = dataset.source.has_attribute
    by_group, own = method.by_group and bool(has_attribute or table), "val" if method.kind == "afr" else method.split
    used = {*recipe.attribute_from(config, has_attribute), *[own] * by_group}
    if method.kind == "afr":
        how = f"on the withheld training images, and tuned on validation's worst {'group' if by_group else 'class'}"
    else:
        split = "validation" if method.split == "val" else "training"
        how = f"on the {split} split, with the {'groups' if by_group else 'classes'} weighing the same"
    sentences = [f"{KINDS[method.kind]}, fitted {how}."]
    if table:
        sentences.append(f"It is {'fitted and ' * by_group}cross-validated on the groups of {table.description}.")
    if method.split != "train":
        sentences.append("Validation is no longer held out.")
    return {
        "method": " ".join(sentences),
        "fitted_on": method.split,
        "attribute_from": sorted(used),
        "val_held_out": method.split == "train" and config.train.select == "last",
    }
