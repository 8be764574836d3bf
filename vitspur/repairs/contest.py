"""Every head is fitted, and set beside the trained one on the same held-out groups. A run and a repair both do this."""

import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.checks.context import Context
from vitspur.checks.definitions import KnownCue
from vitspur.checks.names.grouping import Grouping
from vitspur.data import image_sets
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Column
from vitspur.repairs import choosing, evidence, pooled, search
from vitspur.repairs.base import Fitted, Repair, RepairInputs
from vitspur.repairs.baseline import Baseline
from vitspur.repairs.choosing import TRAINED, HeadRecord, Judge
from vitspur.repairs.evidence import Kind
from vitspur.repairs.pool import LEAST_IN_GROUP, Pool
from vitspur.stats.heads import Head, Sample
from vitspur.stats.overlap import overlap

log = logging.getLogger(__name__)

LEAST_AMONG_MANY = 10  # images in a group, where there are several groupings. The worst of many tiny groups is noise.
# With this many real counter-examples in each class, and the cues on the side of most images, no edit need judge.
PLENTY = 30
MOST_AGAINST = 0.4


@dataclasses.dataclass(frozen=True)
class Terms:
    """Says what the heads may go on."""

    kinds: Collection[Kind]
    columns: Sequence[Column]  # the attributes to balance, of the originals
    given: Grouping | None  # what the methods for one attribute go by
    trusts_given: bool  # whether that may judge them too
    sample_size: int
    is_frozen: bool | None  # None if that is not known
    given_in: str = ""
    flagged: Sequence[KnownCue] = ()  # by an audit of images that are no test images


def originals(context: Context) -> ImageSet:
    return image_sets.joined(context.dataset.images("train"), context.dataset.images("val"), "train and val")


def prepare(context: Context, terms: Terms, trained: Head, features: Callable[[str], Sample]) -> RepairInputs:
    """Searches the training and validation images for cues, and makes the copies and the weights."""
    seed = context.settings.seed
    images = originals(context)
    train = features("train")
    val = features("val")
    baseline = Baseline(trained, train, val, seed, terms.is_frozen)
    both = train + val
    found = None
    if any(evidence.INTERVENTIONS[kind] for kind in terms.kinds):
        logits = baseline.logits(both.features, np.arange(len(both)))
        found = search.search(context, images, lambda sample: logits[sample.rows], terms.sample_size, terms.flagged)
    gathered = evidence.gather(context, found, terms.kinds, images, terms.columns, both)
    for kind, reason in gathered.skipped.items():
        log.info("Repair by %s: skipped, as %s.", kind, reason)

    strata = terms.given if terms.trusts_given else gathered.groups
    of_copies = [context.classifier.features(copies.images) for copies in gathered.copies]
    pool = Pool(train, val, gathered.copies, of_copies, strata, seed)
    return RepairInputs(features, pool, trained, baseline, terms.given, terms.given_in, gathered, seed)


def fit(repairs: Sequence[Repair], inputs: RepairInputs) -> dict[Repair, tuple[Fitted, float]]:
    """Returns each head that had something to go on, with the seconds that it took."""
    heads = {}
    for repair in repairs:
        if len(repairs) > 1 and _adds_nothing(repair, inputs):
            continue
        started = time.perf_counter()
        if fitted := repair.fit(inputs):
            heads[repair] = fitted, time.perf_counter() - started
            log.info("Refitted the head: %s.", repair.name)
    return heads


def compare(
    inputs: RepairInputs, terms: Terms, classes: Sequence[str], heads: Mapping[str, Fitted], pools_training: bool
) -> dict[str, Any]:
    """Returns the comparison, for the results. Unless it `pools_training`, validation alone judges."""
    pool = inputs.pool
    baseline = inputs.baseline
    groupings, groups_from = _groupings(inputs, terms)
    judged = ~pool.of_training
    if pools_training:  # A fine-tuned network has learnt its training images, so only edits of them can test a head.
        judged |= baseline.can_judge_training | ~pool.is_original
    if _has_plenty_of_counter_examples(inputs, judged):
        judged &= pool.is_original
    judges_training = (judged & pool.of_training).any()

    held_out = {TRAINED: baseline.logits(pool.features, pool.origins)}
    held_out |= {key: head.pool_logits for key, head in heads.items() if not (head.saw_training and judges_training)}
    least = 1 if groups_from == "the attribute" else LEAST_IN_GROUP
    judge = pool.judge(classes, groupings, _weights(inputs, judged), judged, least)
    records = choosing.compare(judge, pool.labels, judged & pool.is_original, held_out)
    has_stand_in = baseline.has_stand_in and bool(judges_training)
    if has_stand_in:
        _mark_those_worse_on_validation(records, judge, pool, held_out)
    return {
        "counts": {name: len(rows) for name, rows in judge.groups.items()},
        "real_groups": _real_groups(groupings, classes, judge),
        "with_training": has_stand_in,
        "heads": records,
        "skipped": inputs.evidence.skipped,
        "groups_from": groups_from,
        "against": [cue.name for cue in inputs.evidence.cues],
    }


def _adds_nothing(repair: Repair, inputs: RepairInputs) -> bool:
    """Tells a method that would repeat another head, or that is for another kind of network."""
    balance = inputs.evidence.balance
    if repair is pooled.COMBINED:
        return not inputs.evidence.copies
    if repair is pooled.GROUPS_VAL:
        return inputs.baseline.can_judge_training or not inputs.pool.of_training.any()
    return repair is pooled.GROUPS and balance is not None and balance.is_of_one_cue and balance.has_attributes


def _groupings(inputs: RepairInputs, terms: Terms) -> tuple[list[tuple[Grouping, int]], str]:
    """Returns the groupings that judge, each with the fewest images that count as a group, and where they are from."""
    balance = inputs.evidence.balance
    if terms.trusts_given and terms.given and (balance is None or balance.is_of_one_cue):
        return [(terms.given, 1)], "the attribute"
    if balance:
        each = [] if balance.is_of_one_cue else [(grouping, LEAST_AMONG_MANY) for grouping in balance.by_cue]
        return [(balance.groups, LEAST_IN_GROUP), *each], "the cues" if balance.is_model_labelled else "the attributes"
    if inputs.evidence.by_words:
        return [(inputs.evidence.by_words, LEAST_IN_GROUP)], "words"
    return [], "nothing"


def _real_groups(groupings: Sequence[tuple[Grouping, int]], classes: Sequence[str], judge: Judge) -> list[list[str]]:
    """Returns, class by class, the names of the groups of unedited images that stand for all the cues."""
    values = groupings[0][0].names if groupings else ()
    return [[name for value in values if (name := f"{label}/{value}") in judge.groups] for label in classes]


def _weights(inputs: RepairInputs, judged: np.ndarray) -> np.ndarray | None:
    """Returns weights that balance the cues among the judged originals, unless the groups of one cue do that."""
    balance = inputs.evidence.balance
    pool = inputs.pool
    rows = np.flatnonzero(judged & pool.is_original)
    if balance is None or balance.is_of_one_cue or len(set(pool.labels[rows])) < 2:
        return None
    weights = np.zeros(len(balance.weights))
    weights[rows] = overlap(balance.measures[rows], pool.labels[rows]).weights
    return weights


def _has_plenty_of_counter_examples(inputs: RepairInputs, judged: np.ndarray) -> bool:
    """A head can learn to see through an edit and still use the real cue, so real images judge where they can."""
    balance = inputs.evidence.balance
    pool = inputs.pool
    if balance is None:
        return False
    is_against = balance.sides.codes.astype(bool)
    labels = pool.labels[pool.is_original]
    counts = np.bincount(labels, is_against & judged[pool.is_original])
    return bool(counts.min() >= PLENTY and is_against.mean() <= MOST_AGAINST)


def _mark_those_worse_on_validation(
    records: Mapping[str, HeadRecord], judge: Judge, pool: Pool, held_out: Mapping[str, np.ndarray]
) -> None:
    """The trained head may be better than its stand-in. That shows on validation, if it has some of each group."""
    judge = judge.among(~pool.of_training)
    if judge.smallest < LEAST_IN_GROUP:
        return
    on_val = choosing.compare(judge, pool.labels, ~pool.of_training, held_out)
    for name, record in records.items():
        record["worse_on_val"] = on_val[name]["interval"][1] < 0
