"""A run's planned repairs are fitted and scored, and their heads and tables are made ready for its folder."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.checks.context import Context
from vitspur.checks.names.grouping import Grouping
from vitspur.data.records import Column
from vitspur.repairs import choosing, contest, head_files, inferred_groups, planning
from vitspur.repairs.base import Fitted, RepairInputs
from vitspur.repairs.choosing import TRAINED
from vitspur.repairs.contest import Terms
from vitspur.repairs.planning import RepairPlan
from vitspur.repairs.relabelling import Relabelling
from vitspur.results import predictions
from vitspur.stats import metrics
from vitspur.stats.groups import Groups, SplitResult, by_group, groups_of
from vitspur.stats.heads import Head, Sample
from vitspur.stats.scored import Scored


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
    features = _features(plan, context)
    terms = _terms(plan, context, config, features)
    inputs = contest.prepare(context, terms, trained, features)
    refits = Refits()
    if plan.evidence:
        refits.drafts = inferred_groups.as_file(contest.originals(context).records, context.classes, inputs.evidence)
    heads: dict[str, Fitted] = {}
    for repair, (fitted, seconds) in contest.fit(plan.repairs, inputs).items():
        key = planning.key_of(repair, plan.relabelling is not None)
        heads[key] = fitted
        refits.seconds[key] = seconds

    of_val = inputs.pool.is_original & ~inputs.pool.of_training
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
            "cross_validated": _accuracy(
                features("val"), fitted.pool_logits[of_val].argmax(axis=1), groups_of(plan.source)
            ),
        }
        for split in dict.fromkeys(config.eval.splits):
            refits.entries[key][split], refits.files[f"refit/{key}/{split}.csv"] = _score(context, fitted.head, split)

    refits.chosen, refits.comparison = _choose(plan, inputs, terms, heads)
    if plan.relabelling and "test" in config.eval.splits:
        every_head = {TRAINED: trained} | {key: fitted.head for key, fitted in heads.items()}
        refits.comparison["test"] = _on_corrected_groups(context, plan.relabelling, every_head)
    return refits


def _features(plan: RepairPlan, context: Context) -> Callable[[str], Sample]:
    @functools.cache
    def features(split: str) -> Sample:
        images = context.dataset.images(split)
        sample = context.classifier.labelled_features(images)
        if plan.relabelling and split != "holdout":
            return dataclasses.replace(sample, attributes=plan.relabelling.attributes(images.records))
        return sample

    return features


def _terms(plan: RepairPlan, context: Context, config: ConfigDict, features: Callable[[str], Sample]) -> Terms:
    given = None
    columns = []
    if plan.source.has_attribute:
        given = Grouping(plan.source.attributes, (features("train") + features("val")).attributes)
    if plan.has_trusted_groups and any("cues" in repair.evidence for repair in plan.repairs):
        columns = plan.source.columns(contest.originals(context).records)
        if plan.relabelling and given:
            columns = [Column("group", tuple(given.names), given.codes, plan.source.model_labelled)]
    return Terms(
        plan.evidence,
        columns,
        given,
        plan.has_trusted_groups,
        config.refit.sample,
        is_frozen=config.train.frozen and plan.pools_training,
        given_in=plan.relabelling.description if plan.relabelling else "",
    )


def _score(context: Context, head: Head, split: str) -> tuple[dict[str, Any], str]:
    """Returns the head's result on a split, and the table of its predictions."""
    source = context.dataset.source
    images = context.dataset.images(split)
    logits = head.logits(context.classifier.features(images))
    table = predictions.render(images.records, logits, source.classes, source.attributes)
    return metrics.score(logits, images.records, groups_of(source)), table


def _choose(
    plan: RepairPlan, inputs: RepairInputs, terms: Terms, heads: Mapping[str, Fitted]
) -> tuple[str | None, dict[str, Any]]:
    """Returns the head that an export is to get, and the comparison for the results."""
    comparison = contest.compare(inputs, terms, plan.source.classes, heads, plan.pools_training)
    if plan.method == "best":
        chosen, reason = choosing.choose(comparison["heads"], plan.has_trusted_groups or inputs.evidence.can_judge)
    else:
        chosen = next(iter(heads), None)
        reason = "It was asked for." if chosen else "The method that was asked for had nothing to go on."
    return chosen, comparison | {"reason": reason, "groups_sha256": plan.relabelling and plan.relabelling.fingerprint}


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
