"""Counter-examples are few, so training and validation are pooled: heads are cross-validated on both, then fitted."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.checks.edits import Copies
from vitspur.checks.names.grouping import NO_GROUP, Grouping
from vitspur.repairs import ridge
from vitspur.repairs.choosing import Judge
from vitspur.stats import cross_validation
from vitspur.stats.heads import Head, Sample, Standardiser

# With few images a fold should cost few of the counter-examples; with many, fewer folds save time.
FOLDS = 20
FOLDS_OF_MANY = 5
MANY_IMAGES = 5000
LEAST_IN_GROUP = 3  # A smaller inferred group is as likely a mistake, and would weigh as much as any other.


@dataclasses.dataclass(frozen=True)
class Recipe:
    grouping: Grouping | None = None
    copies: Sequence[Copies] = ()


class Pool:
    """Its rows are the training images, the validation images, and then each set of copies."""

    def __init__(
        self,
        train: Sample,
        val: Sample,
        copies: Sequence[Copies],
        copies_features: Sequence[np.ndarray],
        strata: Grouping | None,
        seed: int,
    ) -> None:
        """Each fold gets its share of every group of `strata`."""
        originals = train + val
        self._originals = originals
        self._num_training = len(train)
        self._copies = copies
        self._standardise = Standardiser.of(originals.features)
        rows = [np.arange(len(originals)), *(np.array(one_set.rows) for one_set in copies)]
        self._origins = np.concatenate(rows).astype(int)  # each row's original
        self._edits = np.repeat(np.arange(len(rows)), [len(part) for part in rows])  # 0, or its set of copies
        self.features = np.concatenate([originals.features, *copies_features])
        self.labels = originals.labels[self._origins]
        self.is_original = self._edits == 0
        self.of_training = self._origins < len(train)

        codes = np.zeros(len(originals), int) if strata is None else strata.codes - NO_GROUP
        count = FOLDS if len(originals) < MANY_IMAGES else FOLDS_OF_MANY
        folds = dataclasses.replace(originals, attributes=codes).folds(count, np.random.default_rng(seed))
        self._folds = [fold[self._origins] for fold in folds]

    def fit(self, recipe: Recipe, rows: np.ndarray | bool = True) -> tuple[Head, dict[str, float]]:
        """Returns a ridge head for which each class weighs the same with each group, and with each edit."""
        codes = np.zeros(len(self._originals), int) if recipe.grouping is None else self._without_tiny(recipe.grouping)
        groups = np.where(self.is_original, codes[self._origins], codes.max() + self._edits)
        wanted = {id(one_set) for one_set in recipe.copies}
        edits = [edit for edit, one_set in enumerate(self._copies, start=1) if id(one_set) in wanted]
        used = (self.is_original | np.isin(self._edits, edits)) & rows
        head, settings = ridge.fit(Sample(self._standardise(self.features[used]), self.labels[used], groups[used]))
        return self._standardise.folded(head), settings

    def held_out(self, recipe: Recipe) -> np.ndarray:
        """Returns each row's logits by a head that saw neither it nor its original."""
        logits = np.zeros((len(self.labels), self.labels.max() + 1))
        for fold in self._folds:
            head, _ = self.fit(recipe, ~fold)
            logits[fold] = head.logits(self.features[fold])
        return logits

    def held_out_on_validation(self, head: Head, fold_heads: Sequence[tuple[np.ndarray, Head]]) -> np.ndarray:
        """Returns a head's logits. Each fold of validation, with its copies, gets those of its own head."""
        logits = head.logits(self.features)
        for fold, fold_head in fold_heads:
            rows = np.concatenate([np.zeros(self._num_training, bool), fold])[self._origins]
            logits[rows] = fold_head.logits(self.features[rows])
        return logits

    def held_out_on_training(self, trained: Head) -> np.ndarray:
        """Returns the trained head's logits. It has learnt the training rows, so a plain head stands in there."""
        logits = trained.logits(self.features)
        spread = logits.std(axis=1).mean()
        for fold in self._folds:
            others = ~fold & self.is_original
            rows = fold & self.of_training
            stand_in = cross_validation.plain(self.features[others], self.labels[others], len(trained.bias))
            stand_in_logits = stand_in.logits(self.features)
            logits[rows] = stand_in_logits[rows] * spread / (stand_in_logits.std(axis=1).mean() or 1)
        return logits

    def judge(self, classes: Sequence[str], grouping: Grouping | None, rows: np.ndarray, least: int) -> Judge:
        """Returns the groups among `rows` that have `least` images: each class by `grouping`, and under each edit."""
        parts = {"": self.is_original}
        if grouping:
            codes = grouping.codes[self._origins]
            parts = {f"/{name}": self.is_original & (codes == code) for code, name in enumerate(grouping.names)}
        for edit, one_set in enumerate(self._copies, start=1):
            parts[f" {one_set.name}"] = (self._edits == edit) | parts.get(f" {one_set.name}", False)
        groups = {}
        for part, inside in parts.items():
            members = np.flatnonzero(inside & rows)
            for label in np.flatnonzero(np.bincount(self.labels[members]) >= least).tolist():
                groups[classes[label] + part] = members[self.labels[members] == label]
        units = self._originals.units
        return Judge(dict(sorted(groups.items())), None if units is None else units[self._origins])

    def _without_tiny(self, grouping: Grouping) -> np.ndarray:
        """Returns the codes, with an image that has no group, or a tiny one, in its class's largest."""
        codes = grouping.codes.copy()
        for label in np.unique(self._originals.labels):
            in_class = self._originals.labels == label
            own = codes[in_class]
            sizes = np.bincount(own[own != NO_GROUP], minlength=1)
            codes[in_class] = np.where((own != NO_GROUP) & (sizes[own] >= LEAST_IN_GROUP), own, sizes.argmax())
        return codes
