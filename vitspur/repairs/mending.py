"""A model from elsewhere goes through the same contest of heads as a run, and perhaps on to a tuning of its blocks."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.checks.context import Context
from vitspur.checks.definitions import KnownCue
from vitspur.checks.names.grouping import Grouping
from vitspur.classifiers.reheaded import Backbone, Scorer
from vitspur.data.records import Column
from vitspur.repairs import choosing, contest, evidence, planning, pooled, tuning
from vitspur.repairs.base import Fitted, Repair, RepairInputs
from vitspur.repairs.contest import Terms
from vitspur.repairs.evidence import Evidence
from vitspur.repairs.pool import Pool
from vitspur.repairs.tuning import Tuner
from vitspur.stats import attributes
from vitspur.stats.heads import Head, Sample
from vitspur.stats.scored import Scored, units_of
from vitspur.stats.verdicts import FLAGGED
from vitspur.weights.pretrained import Tensors

ON_VALIDATION = ("ridge", "ridge_class")


@dataclasses.dataclass(frozen=True)
class Remedy:
    name: str
    method: str  # in words
    head: Head  # for the data's classes
    blocks: Tensors  # that were tuned
    scorer: Scorer
    held_out: Mapping[str, Scorer]  # for each image that it was fitted on, by id: the same fit without that image


@dataclasses.dataclass(frozen=True)
class Mended:
    chosen: Remedy | None
    evidence: Evidence
    comparison: dict[str, Any]


def mend(
    context: Context,
    backbone: Backbone,
    columns: Sequence[Column],
    flagged: Sequence[KnownCue],
    sample_size: int,
    tuner: Tuner | None,
) -> Mended:
    """The context has the training and validation images, and no others. `columns` are their attributes."""
    given = Grouping(columns[0].values, columns[0].codes) if len(columns) == 1 else None
    is_trusted = planning.has_trusted_groups(context.dataset.source)
    terms = Terms(
        evidence.USUAL_KINDS,
        columns if is_trusted else [],
        given,
        is_trusted,
        sample_size,
        is_frozen=None,
        flagged=flagged,
    )
    inputs = contest.prepare(context, terms, backbone.head, functools.cache(functools.partial(_sample, context, given)))
    is_flagged = bool(flagged or inputs.evidence.cues) or _relies_on_an_attribute(context, inputs, terms.columns)
    has_evidence = is_flagged and inputs.evidence.can_judge

    fits = contest.fit(_repairs(inputs) if has_evidence else [], inputs)
    heads = {repair.name: fitted for repair, (fitted, _) in fits.items()}
    if not backbone.layer.has_bias:
        heads = {name: _without_bias(fitted, inputs.pool) for name, fitted in heads.items()}
    comparison = contest.compare(inputs, terms, context.classes, heads, pools_training=True)
    ids = contest.originals(context).ids
    remedies = {name: _of_a_head(name, fitted, backbone, ids) for name, fitted in heads.items()}

    gains = {name: head["gain"] for name, head in comparison["heads"].items() if name in heads and heads[name].recipe}
    if tuner and gains:
        start = heads[max(gains, key=gains.__getitem__)]
        heads[tuning.NAME], remedies[tuning.NAME] = _tuned(tuner, context, inputs, start)
        comparison = contest.compare(inputs, terms, context.classes, heads, pools_training=True)

    chosen, reason = choosing.choose(comparison["heads"], has_evidence)
    comparison["against"] = list(dict.fromkeys([*comparison["against"], *(column.name for column in terms.columns)]))
    return Mended(remedies[chosen] if chosen else None, inputs.evidence, comparison | {"reason": reason})


def _sample(context: Context, given: Grouping | None, split: str) -> Sample:
    sample = context.classifier.labelled_features(context.dataset.images(split))
    if given is None:
        return sample.without_attributes()
    start = 0 if split == "train" else len(context.dataset.records("train"))
    return dataclasses.replace(sample, attributes=given.codes[start : start + len(sample)])


def _relies_on_an_attribute(context: Context, inputs: RepairInputs, columns: Sequence[Column]) -> bool:
    """A column that the model ignores is no reason to change it. One that a model labelled cannot be tested."""
    pool = inputs.pool
    logits = inputs.baseline.logits(pool.features, pool.origins)[pool.is_original]
    originals = contest.originals(context)
    scored = Scored(context.classes, originals.labels, logits.argmax(axis=1), logits, units_of(originals.records))
    is_val = ~pool.of_training[pool.is_original]
    # Whether the model has learnt them or not, the training images may hide what validation shows.
    parts = [np.ones_like(is_val)]
    if is_val.any() and not is_val.all():
        parts.append(is_val)
    tests = (
        attributes.run_tests(scored[rows], [column._replace(codes=column.codes[rows]) for column in columns])
        for rows in parts
    )
    is_flagged = any(test.verdict in FLAGGED for by_name in tests for test in by_name.values())
    return is_flagged or any(column.model_labelled for column in columns)


def _repairs(inputs: RepairInputs) -> list[Repair]:
    """Heads of validation alone are for a backbone that has learnt its training images."""
    repairs: list[Repair] = [repair for repair in planning.REPAIRS if repair.evidence and repair is not pooled.WORDS]
    if inputs.given:
        repairs.append(pooled.RIDGE_ALL)
    num_classes = len(inputs.trained.bias)
    has_val = np.bincount(inputs.features("val").labels, minlength=num_classes).min() >= planning.LEAST_PER_CLASS
    if not has_val:
        repairs.remove(pooled.GROUPS_VAL)
    elif len(inputs.features("train")) and not inputs.baseline.can_judge_training:
        names = ON_VALIDATION if inputs.given else ON_VALIDATION[1:]
        repairs += [repair for repair in planning.REPAIRS if repair.name in names]
    return repairs


def _without_bias(fitted: Fitted, pool: Pool) -> Fitted:
    """The head is judged as it will be stored. A mix of the features that is always near 1 carries the bias."""
    constant = np.linalg.lstsq(pool.features.astype(np.float64), np.ones(len(pool.features)), rcond=1e-3)[0]

    def moved(head: Head) -> Head:
        return Head((head.kernel + np.outer(constant, head.bias)).astype(np.float32), np.zeros_like(head.bias))

    head = moved(fitted.head)
    fold_heads = [(fold, moved(fold_head)) for fold, fold_head in fitted.fold_heads]
    return dataclasses.replace(fitted, head=head, fold_heads=fold_heads, pool_logits=pool.held_out(head, fold_heads))


def _of_a_head(name: str, fitted: Fitted, backbone: Backbone, ids: np.ndarray) -> Remedy:
    held_out: dict[str, Scorer] = {}
    for fold, fold_head in fitted.fold_heads:
        held_out |= dict.fromkeys(ids[fold].tolist(), backbone.scorer(fold_head))
    return Remedy(name, fitted.method, fitted.head, {}, backbone.scorer(fitted.head), held_out)


def _tuned(tuner: Tuner, context: Context, inputs: RepairInputs, start: Fitted) -> tuple[Fitted, Remedy]:
    originals = contest.originals(context)
    fitted, of_all, of_folds = tuning.tune(tuner, inputs, originals, start)
    held_out: dict[str, Scorer] = {}
    for fold, tuned in of_folds:
        held_out |= dict.fromkeys(originals.ids[fold].tolist(), tuner.scorer(tuned))
    return fitted, Remedy(tuning.NAME, fitted.method, of_all.head, of_all.blocks, tuner.scorer(of_all), held_out)
