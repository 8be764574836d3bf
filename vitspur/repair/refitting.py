"""`refit.method` fits other heads for a trained model, each with its entry in `results.json` and its files."""

import dataclasses
import functools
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
from vitspur.config import POOLED_METHODS
from vitspur.data import image_sets
from vitspur.data.image_sets import ImageSet
from vitspur.data.probes.relabelling import Relabelling
from vitspur.data.records import Source
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.interventions.investigation import Annotators, Investigation
from vitspur.interventions.subject import Subject
from vitspur.predictors import base
from vitspur.predictors.network import FlaxPredictor
from vitspur.repair import comparison, descriptions, inferred_groups, recipes
from vitspur.repair.evidence import Evidence, Grouping
from vitspur.repair.pool import LEAST_IN_GROUP, Pool, Recipe
from vitspur.report import predictions
from vitspur.workdir.folder import FORMAT_VERSION, RunFolder

log = logging.getLogger(__name__)

HEAD = "head.safetensors"
RELABELLED = "_relabelled"  # ends the name of a head that had `refit.groups`
# So that every fold leaves two, one to fit on and one to tune on.
LEAST_PER_CLASS = 3


@dataclasses.dataclass(frozen=True)
class Refits:
    entries: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    chosen: str | None = None  # the head that an export gets
    files: dict[str, str | bytes] = dataclasses.field(default_factory=dict)  # by their place in the folder `refit`
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    comparison: dict[str, Any] | None = None  # of these heads and the trained one, on the same groups
    drafts: dict[str, str] = dataclasses.field(default_factory=dict)  # files to correct, which are never replaced


def wanted(config: ConfigDict, dataset: Dataset) -> list[str]:
    """Returns the methods that are fitted on one split."""
    if config.refit.method != "best":
        return [config.refit.method] if config.refit.method in refit.METHODS else []
    has_groups = dataset.source.has_attribute or config.refit.groups
    return [
        name
        for name, method in refit.METHODS.items()
        if (dataset.holdout if method.kind == "afr" else has_groups or not method.by_group)
    ]


def infers(config: ConfigDict, dataset: Dataset, relabelling: Relabelling | None) -> bool:
    """Tells whether the method makes its own evidence. `best` does if it has no groups that it may choose on."""
    if config.refit.method != "best":
        return config.refit.method in recipes.UNLABELLED
    source = relabelling.applied_to(dataset.source) if relabelling else dataset.source
    return from_errors(source) or not source.has_attribute


def from_errors(source: Source) -> bool:
    """Tells the groups that slices or XRM wrote. A head's errors defined them, so any other looks better on them."""
    values = set(source.attributes)
    return source.model_labelled and bool({"slice", "unusual"} & values and {"rest", "usual"} & values)


def check(config: ConfigDict, dataset: Dataset) -> None:
    """Refuses, before any training, data with too few images of a class for the refit."""
    source = dataset.source
    counts = {split: source.group_counts(split).sum(axis=1) for split in ("train", "val")}
    counts["holdout"] = np.bincount(
        [record.label for record in dataset.holdout.values()], minlength=len(source.classes)
    )
    if config.refit.method == "ridge_all" and not (source.has_attribute or config.refit.groups):
        raise InputError("refit.method=ridge_all needs an attribute or refit.groups. Without either, take best.")
    for name in wanted(config, dataset) + ["ridge_train"] * (config.refit.method in POOLED_METHODS):
        for split in dict.fromkeys(["val", refit.METHODS[name].split]):
            if (fewest := counts[split].min()) < (least := 1 if split == "holdout" else LEAST_PER_CLASS):
                raise InputError(
                    f"refit.method={config.refit.method} needs {least} or more {split} images of each class, but "
                    f"{source.classes[counts[split].argmin()]} has {fewest}. Add some, or set refit.method=none."
                )


def announce(config: ConfigDict, dataset: Dataset, predictor: base.Predictor) -> None:
    for split in ("train", "val", *config.eval.splits) if config.refit.method != "none" else ():
        predictor.expect(dataset.images(split), "features")


def run(
    config: ConfigDict,
    dataset: Dataset,
    predictor: FlaxPredictor,
    relabelling: Relabelling | None,
    annotators: Annotators | None = None,
) -> Refits:
    """Fits the heads, and compares them with the trained one. Methods that need no labels need `annotators`."""
    if config.refit.method == "none":
        return Refits()
    source = relabelling.applied_to(dataset.source) if relabelling else dataset.source
    groups, done = groups_of(source), Refits()

    def sample(split: str) -> Sample:
        found = base.sample(predictor, dataset.images(split))
        if not relabelling or split == "holdout":
            return found
        return dataclasses.replace(found, attributes=relabelling.attributes(dataset.records(split)))

    def keep(key: str, head: Head, about: dict[str, Any], on_val: np.ndarray, started: float) -> None:
        done.seconds[key] = time.perf_counter() - started
        done.files[f"{key}/{HEAD}"] = stored = _serialise(head)
        done.entries[key] = entry = about | {
            "head_sha256": hashlib.sha256(stored).hexdigest(),
            "groups_sha256": relabelling and relabelling.fingerprint,
            "cross_validated": _summary(val, on_val, groups),
        }
        for split in dict.fromkeys(config.eval.splits):
            logits, own = head.logits(predictor.features(dataset.images(split))), dataset.source
            entry[split] = metrics.score(logits, dataset.records(split), groups_of(own))
            done.files[f"{key}/{split}.csv"] = predictions.render(
                dataset.records(split), logits, own.classes, own.attributes
            )
        heads[key] = head

    train, val, heads, suffix = sample("train"), sample("val"), dict[str, Head](), RELABELLED * bool(relabelling)
    originals, pooled = train + val, image_sets.joined(dataset.images("train"), dataset.images("val"), "train and val")
    given = Grouping(source.attributes, originals.attributes) if source.has_attribute else None
    found = recipes.Recipes({})
    if inferring := infers(config, dataset, relabelling):
        gather = functools.partial(_evidence, config, dataset, predictor, pooled, annotators)
        found = recipes.without_labels(config.refit.method, originals, gather, config.seed)
    if given and config.refit.method in ("best", "ridge_all"):
        found.by_name["ridge_all"] = Recipe(given)
    trusted = given if given and not from_errors(source) else found.words
    strata = np.zeros(len(originals), int) if trusted is None else trusted.codes + 1
    pool = Pool(
        originals, len(train), [(one, predictor.features(one.images)) for one in found.copies], strata, config.seed
    )

    # A fine-tuned network has learnt its training images, so that only edits of them can test a head.
    one_split = config.refit.method in refit.METHODS
    scored = ~pool.of_training | (not one_split and (config.train.frozen | ~pool.is_original))
    held_out = {}
    for name in wanted(config, dataset):
        method, started = refit.METHODS[name], time.perf_counter()
        log.info("Refitting the head: %s.", name + suffix)
        fitted = refit.refit(
            method, sample(method.split), val, Standardiser.of(train.features), predictor.head, config.seed
        )
        about = descriptions.of_one_split(config, dataset, method, relabelling) | {"settings": fitted.settings}
        keep(name + suffix, fitted.head, about, fitted.held_out, started)
        if method.split == "val" or not (scored & pool.of_training).any():
            held_out[name + suffix] = pool.by_a_refit(fitted)
    for name, one in found.by_name.items():
        key, started = name + suffix * (name == "ridge_all"), time.perf_counter()
        log.info("Refitting the head: %s.", key)
        (head, settings), held_out[key] = pool.fit(one), pool.held_out(one)
        about = descriptions.of_pooled(config, dataset, name) | {"settings": settings}
        keep(key, head, about, held_out[key][len(train) : len(originals)].argmax(axis=1), started)

    judge = pool.judge(source.classes, trusted, scored, 1 if trusted is given else LEAST_IN_GROUP)
    trained = pool.by_the_trained_head(predictor.head, config.train.frozen and not one_split)
    compared = comparison.compare(pool, judge, scored, trained, held_out) | {"skipped": found.skipped}
    if config.refit.method == "best":
        chosen, compared["reason"] = comparison.choose(compared, has_evidence=bool(trusted or found.copies))
    else:
        chosen = next(iter(done.entries), None)
        compared["reason"] = "It was asked for." if chosen else "The method that was asked for had nothing to go on."
    compared["groups_from"] = "nothing" if not trusted else "the attribute" if trusted is given else "words"
    compared["groups_sha256"] = relabelling and relabelling.fingerprint
    if relabelling and "test" in config.eval.splits:
        compared["test"] = _on_corrected_groups(dataset, predictor, relabelling, {"trained": predictor.head} | heads)
    table = inferred_groups.render(pooled.records, source.classes, found.words, found.marked) if inferring else ""
    return dataclasses.replace(
        done, chosen=chosen, comparison=compared, drafts={inferred_groups.FILE: table} if table else {}
    )


def _evidence(
    config: ConfigDict, dataset: Dataset, predictor: FlaxPredictor, pooled: ImageSet, annotators: Annotators | None
) -> Evidence:
    """Probes the trained model on validation, as the report does, or on training too if validation is small."""
    if not annotators:
        raise InputError(f"refit.method={config.refit.method} needs the annotators that `probes.read` makes.")
    images, logits = dataset.images("val"), predictor.logits(dataset.images("val"))
    if len(logits) < config.eval.sample // 2:
        images, logits = pooled, np.concatenate([predictor.logits(dataset.images("train")), logits])
    subject = Subject(predictor, images, logits, dataset.source.classes, config.eval.sample)
    return Evidence(Investigation(subject, annotators), pooled, config.refit.sample)


def _on_corrected_groups(
    dataset: Dataset, predictor: FlaxPredictor, relabelling: Relabelling, heads: Mapping[str, Head]
) -> dict[str, Any] | None:
    """Scores each head on the test images for which `refit.groups` has a group, if it has any."""
    ids = [record.id for record in dataset.records("test")]
    if not (rows := [row for row, name in enumerate(ids) if name in relabelling.of_test]):
        return None
    test = base.sample(predictor, dataset.images("test"))[np.array(rows)]
    values, codes = np.unique([relabelling.of_test[ids[row]] for row in rows], return_inverse=True)
    groups = Groups(
        dataset.source.classes, tuple(values.tolist()), np.zeros((len(dataset.source.classes), len(values)), int)
    )
    test = dataclasses.replace(test, attributes=codes)
    return {name: _summary(test, head.predict(test.features), groups) for name, head in heads.items()}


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
