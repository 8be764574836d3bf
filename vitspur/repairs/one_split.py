"""DFR and ridge regression fit a head on one split, and are cross-validated on validation."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from vitspur.repairs.base import Fitted, Repair, RepairInputs, Settings
from vitspur.repairs.pool import FoldHeads
from vitspur.stats.heads import Head, Sample, Standardiser

FOLDS = 5
SPLIT_WORDS = {"train": "training", "val": "validation"}

# Takes standardised features and a seed.
Fit = Callable[[Sample, int], tuple[Head, Settings]]


class OneSplit(Repair):
    def __init__(self, name: str, title: str, fit: Fit, split: str, by_group: bool) -> None:
        """Unless `by_group`, it weighs the classes and reads no attribute."""
        self.name = name
        self.splits = ("val", split)
        self.needs_groups = by_group
        self._title = title
        self._fit = fit
        self._split = split

    def fit(self, inputs: RepairInputs) -> Fitted:
        standardise = Standardiser.of(inputs.features("train").features)
        sample = inputs.features(self._split)
        val = inputs.features("val")
        if not self.needs_groups:
            sample = sample.without_attributes()
            val = val.without_attributes()

        def fit(part: Sample) -> tuple[Head, Settings]:
            head, settings = self._fit(dataclasses.replace(part, features=standardise(part.features)), inputs.seed)
            return standardise.folded(head), settings

        head, settings = fit(sample)
        folds = val.folds(FOLDS, np.random.default_rng(inputs.seed))
        fold_heads = [(fold, fit(val[~fold])[0] if self._split == "val" else head) for fold in folds]
        by_group = self.needs_groups and inputs.given is not None
        weighed = "groups" if by_group else "classes"
        how = f"{self._title}, fitted on the {SPLIT_WORDS[self._split]} split, with the {weighed} weighing the same."
        attribute_from = [self._split] if by_group else []
        return cross_validated(inputs, head, settings, fold_heads, how, self._split, attribute_from)


def variants(name: str, title: str, fit: Fit) -> list[Repair]:
    return [
        OneSplit(name, title, fit, "val", by_group=True),
        OneSplit(f"{name}_train", title, fit, "train", by_group=True),
        OneSplit(f"{name}_class", title, fit, "val", by_group=False),
        OneSplit(f"{name}_class_train", title, fit, "train", by_group=False),
    ]


def cross_validated(
    inputs: RepairInputs,
    head: Head,
    settings: Settings,
    fold_heads: FoldHeads,
    how: str,
    split: str,
    attribute_from: Sequence[str],
) -> Fitted:
    """The masks of `fold_heads` are over validation alone."""
    in_training = np.zeros(len(inputs.features("train")), bool)
    fold_heads = [(np.concatenate([in_training, fold]), fold_head) for fold, fold_head in fold_heads]
    sentences = [how]
    if inputs.given_in:
        used = "fitted and cross-validated" if attribute_from else "cross-validated"
        sentences.append(f"It is {used} on the groups of {inputs.given_in}.")
    if split != "train":
        sentences.append("Validation is no longer held out.")
    pool_logits = inputs.pool.held_out(head, fold_heads)
    method = " ".join(sentences)
    return Fitted(head, settings, method, split, attribute_from, pool_logits, fold_heads, saw_training=split != "val")
