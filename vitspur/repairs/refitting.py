"""The planned repairs are fitted, scored, and set beside the trained head on the same held-out groups."""

import dataclasses
import functools
import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.checks.context import Context
from vitspur.checks.names.grouping import Grouping
from vitspur.data import image_sets
from vitspur.data.image_sets import ImageSet
from vitspur.repairs import choosing, evidence, head_files, inferred_groups, planning, pooled
from vitspur.repairs.base import Fitted, RepairInputs
from vitspur.repairs.choosing import TRAINED
from vitspur.repairs.evidence import Evidence
from vitspur.repairs.planning import RepairPlan
from vitspur.repairs.pool import LEAST_IN_GROUP, Pool
from vitspur.repairs.relabelling import Relabelling
from vitspur.results import predictions
from vitspur.stats import metrics
from vitspur.stats.groups import Groups, SplitResult, by_group, groups_of
from vitspur.stats.heads import Head, Sample
from vitspur.stats.scored import Scored

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Refits:
    entries: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # `refit` in the results
    comparison: dict[str, Any] | None = None  # `repair` there
    chosen: str | None = None  # the head that an export gets
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    files: dict[str, str | bytes] = dataclasses.field(default_factory=dict)  # by their place in the run's folder
    drafts: dict[str, str] = dataclasses.field(default_factory=dict)  # files to correct, which are never replaced


def refit(
    plan: RepairPlan, context: Context, config: ConfigDict, trained: Head, attribute_from: Sequence[str]
) -> Refits:
    """`attribute_from` has the splits whose attribute the network's training read."""
    if not plan.repairs:
        return Refits()
    dataset = context.dataset
    originals = image_sets.joined(dataset.images("train"), dataset.images("val"), "train and val")
    inputs = _inputs(plan, context, config, trained, originals)

    refits = Refits(drafts=inferred_groups.as_file(originals.records, context.classes, inputs.evidence))
    heads: dict[str, Fitted] = {}
    for repair in plan.repairs:
        if plan.method == "best" and repair is pooled.COMBINED and not inputs.evidence.copies:
            continue  # It would repeat another head.
        key = planning.key_of(repair, plan.relabelling is not None)
        log.info("Refitting the head: %s.", key)
        started = time.perf_counter()
        if fitted := repair.fit(inputs):
            refits.seconds[key] = time.perf_counter() - started
            heads[key] = fitted

    for key, fitted in heads.items():
        content = head_files.serialise(fitted.head)
        refits.files[f"refit/{key}/{head_files.FILE}"] = content
        refits.entries[key] = {
            "method": fitted.method,
            "fitted_on": fitted.fitted_on,
            "attribute_from": sorted({*attribute_from, *fitted.attribute_from}),
            "val_held_out": fitted.fitted_on == "train" and config.train.select == "last",
            "settings": fitted.settings,
            "head_sha256": hashlib.sha256(content).hexdigest(),
            "groups_sha256": plan.relabelling and plan.relabelling.fingerprint,
            "cross_validated": _accuracy(inputs.features("val"), fitted.val_predictions, groups_of(plan.source)),
        }
        for split in dict.fromkeys(config.eval.splits):
            refits.entries[key][split], refits.files[f"refit/{key}/{split}.csv"] = _score(context, fitted.head, split)

    refits.chosen, refits.comparison = _compare(plan, inputs, heads, config.train.frozen)
    if plan.relabelling and "test" in config.eval.splits:
        every_head = {TRAINED: trained} | {key: fitted.head for key, fitted in heads.items()}
        refits.comparison["test"] = _on_corrected_groups(context, plan.relabelling, every_head)
    return refits


def _inputs(plan: RepairPlan, context: Context, config: ConfigDict, trained: Head, originals: ImageSet) -> RepairInputs:
    @functools.cache
    def features(split: str) -> Sample:
        images = context.dataset.images(split)
        sample = context.classifier.labelled_features(images)
        if plan.relabelling and split != "holdout":
            return dataclasses.replace(sample, attributes=plan.relabelling.attributes(images.records))
        return sample

    both = features("train") + features("val")
    gathered = Evidence()
    if plan.interventions:
        gathered = evidence.from_checks(
            _for_evidence(context, originals), plan.evidence, originals, config.refit.sample
        )
    if "xrm" in plan.evidence:
        gathered.by_xrm = evidence.groups_by_xrm(both, config.seed)
    for kind, reason in gathered.skipped.items():
        log.info("Repair by %s: skipped, as %s.", kind, reason)

    given = Grouping(plan.source.attributes, both.attributes) if plan.source.has_attribute else None
    strata = given if plan.has_trusted_groups else gathered.by_words
    of_copies = [context.classifier.features(copies.images) for copies in gathered.copies]
    pool = Pool(features("train"), features("val"), gathered.copies, of_copies, strata, config.seed)
    given_in = plan.relabelling.description if plan.relabelling else ""
    return RepairInputs(features, pool, trained, given, given_in, gathered, config.seed)


def _for_evidence(context: Context, originals: ImageSet) -> Context:
    """Returns the checks' own context, and so their work, if they edited validation and that is large enough."""
    classifier = context.classifier
    val = context.dataset.images("val")
    if len(val.records) < context.settings.sample // 2:
        logits = np.concatenate([classifier.logits(context.dataset.images("train")), classifier.logits(val)])
        return context.editing(originals, logits)
    if context.split_to_edit != "val":
        return context.editing(val, classifier.logits(val))
    return context


def _score(context: Context, head: Head, split: str) -> tuple[dict[str, Any], str]:
    """Returns the head's result on a split, and the table of its predictions."""
    source = context.dataset.source
    images = context.dataset.images(split)
    logits = head.logits(context.classifier.features(images))
    table = predictions.render(images.records, logits, source.classes, source.attributes)
    return metrics.score(logits, images.records, groups_of(source)), table


def _compare(
    plan: RepairPlan, inputs: RepairInputs, heads: Mapping[str, Fitted], is_frozen: bool
) -> tuple[str | None, dict[str, Any]]:
    """Returns the head that an export is to get, and the comparison for the results."""
    pool = inputs.pool
    pools_training = plan.method == "best" or any(isinstance(repair, pooled.Pooled) for repair in plan.repairs)
    judged = ~pool.of_training
    trained_logits = inputs.trained.logits(pool.features)
    if pools_training and is_frozen:
        judged = np.ones_like(judged)
        trained_logits = pool.held_out_on_training(inputs.trained)
    elif pools_training:  # A fine-tuned network has learnt its training images, so only edits of them can test a head.
        judged |= ~pool.is_original
    judges_training = (judged & pool.of_training).any()
    held_out = {
        key: fitted.pool_logits for key, fitted in heads.items() if not (fitted.saw_training and judges_training)
    }

    if plan.has_trusted_groups:
        grouping = inputs.given
        groups_from = "the attribute"
    else:
        grouping = inputs.evidence.by_words
        groups_from = "words" if grouping else "nothing"
    judge = pool.judge(plan.source.classes, grouping, judged, 1 if grouping is inputs.given else LEAST_IN_GROUP)
    records = choosing.compare(judge, pool.labels, judged & pool.is_original, {TRAINED: trained_logits, **held_out})

    if plan.method == "best":
        chosen, reason = choosing.choose(records, has_evidence=bool(grouping or inputs.evidence.copies))
    else:
        chosen = next(iter(heads), None)
        reason = "It was asked for." if chosen else "The method that was asked for had nothing to go on."
    return chosen, {
        "counts": {name: len(rows) for name, rows in judge.groups.items()},
        "with_training": bool((judged & pool.of_training & pool.is_original).any()),
        "heads": records,
        "skipped": inputs.evidence.skipped,
        "reason": reason,
        "groups_from": groups_from,
        "groups_sha256": plan.relabelling and plan.relabelling.fingerprint,
    }


def _on_corrected_groups(context: Context, table: Relabelling, heads: Mapping[str, Head]) -> dict[str, Any] | None:
    """Scores each head on the test images for which `refit.groups` has a group, if it has any."""
    images = context.dataset.images("test")
    rows = [row for row, record in enumerate(images.records) if record.id in table.of_test]
    if not rows:
        return None
    values, codes = np.unique([table.of_test[images.records[row].id] for row in rows], return_inverse=True)
    test = dataclasses.replace(context.classifier.labelled_features(images)[np.array(rows)], attributes=codes)
    unknown_training = np.zeros((len(context.classes), len(values)), int)
    groups = Groups(context.classes, tuple(values.tolist()), unknown_training)
    return {name: _accuracy(test, head.predict(test.features), groups) for name, head in heads.items()}


def _accuracy(sample: Sample, predicted: np.ndarray, groups: Groups) -> SplitResult:
    return by_group(Scored(groups.classes, sample.labels, predicted, units=sample.units), sample.attributes, groups)
