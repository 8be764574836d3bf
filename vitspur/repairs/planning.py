"""`refit.method` names one repair, or with `best` all that the data allows. They are checked before any training."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from vitspur.classifiers.base import Classifier
from vitspur.data.records import Source
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.repairs import afr, dfr, evidence, one_split, pooled, relabelling, ridge
from vitspur.repairs.base import Repair
from vitspur.repairs.evidence import Kind
from vitspur.repairs.relabelling import Relabelling

REPAIRS: list[Repair] = [
    *one_split.variants("dfr", "DFR", dfr.fit),
    *one_split.variants("ridge", "Ridge regression", ridge.fit),
    afr.Afr(),
    pooled.SWAP,
    pooled.TRANSPLANT,
    pooled.GRAFT,
    pooled.WEIGHTS,
    pooled.GROUPS,
    pooled.GROUPS_VAL,
    pooled.WORDS,
    pooled.XRM,
    pooled.COMBINED,
    pooled.RIDGE_ALL,
]
# These serve several attributes as they serve found cues.
OF_ATTRIBUTES = (pooled.WEIGHTS, pooled.GROUPS)
# So that every fold leaves two, one to fit on and one to tune on.
LEAST_PER_CLASS = 3


@dataclasses.dataclass(frozen=True)
class RepairPlan:
    method: str
    repairs: Sequence[Repair]
    source: Source  # with the groups of `refit.groups`, if that is set
    relabelling: Relabelling | None

    @property
    def evidence(self) -> set[Kind]:
        if self.method == "best" and self.has_trusted_groups:
            return set()
        return {kind for repair in self.repairs for kind in repair.evidence}

    @property
    def interventions(self) -> list[str]:
        return sorted({name for kind in self.evidence for name in evidence.INTERVENTIONS[kind]})

    @property
    def pools_training(self) -> bool:
        return self.method == "best" or any(isinstance(repair, pooled.Pooled) for repair in self.repairs)

    @property
    def has_trusted_groups(self) -> bool:
        return has_trusted_groups(self.source)


def plan(config: ConfigDict, dataset: Dataset) -> RepairPlan:
    method = config.refit.method
    table = relabelling.read(config.refit.groups, dataset.source) if config.refit.groups else None
    source = table.applied_to(dataset.source) if table else dataset.source
    if method == pooled.RIDGE_ALL.name and not source.has_attribute:
        raise InputError("refit.method=ridge_all needs an attribute or refit.groups. Without either, take best.")
    if method == "best":
        repairs = [repair for repair in REPAIRS if _is_worth_trying(repair, source, dataset)]
    else:
        repairs = [repair for repair in REPAIRS if repair.name == method]
    for split in dict.fromkeys(split for repair in repairs for split in repair.splits):
        _check_counts(method, dataset, split)
    return RepairPlan(method, repairs, source, table)


def announce(config: ConfigDict, dataset: Dataset, classifier: Classifier) -> None:
    if config.refit.method != "none":
        for split in ("train", "val", *config.eval.splits):
            classifier.expect(dataset.images(split), "features")


def key_of(repair: Repair, is_relabelled: bool) -> str:
    """Returns the name of a repair's head, in the results and in the folder `refit`."""
    return f"{repair.name}_relabelled" if is_relabelled and not repair.evidence else repair.name


def has_trusted_groups(source: Source) -> bool:
    """The groups that slices or XRM wrote come from one head's errors, so any other head looks better on them."""
    values = set(source.attributes)
    from_errors = source.model_labelled and {"slice", "unusual"} & values and {"rest", "usual"} & values
    return source.has_attribute and not from_errors


def _is_worth_trying(repair: Repair, source: Source, dataset: Dataset) -> bool:
    if repair is pooled.WORDS:  # The cues include the words that matter.
        return False
    if repair in OF_ATTRIBUTES and len(source.suspects or ()) > 1:
        return True
    if repair.evidence:
        return not has_trusted_groups(source)
    if "holdout" in repair.splits:
        return bool(dataset.holdout)
    return source.has_attribute or not repair.needs_groups


def _check_counts(method: str, dataset: Dataset, split: str) -> None:
    classes = dataset.source.classes
    records = dataset.holdout.values() if split == "holdout" else dataset.records(split)
    counts = np.bincount(np.array([record.label for record in records], int), minlength=len(classes))
    least = 1 if split == "holdout" else LEAST_PER_CLASS
    if counts.min() < least:
        raise InputError(
            f"refit.method={method} needs {least} or more {split} images of each class, but "
            f"{classes[counts.argmin()]} has {counts.min()}. Add some, or set refit.method=none."
        )
