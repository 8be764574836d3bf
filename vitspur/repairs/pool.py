"""Counter-examples are few, so training and validation are pooled: heads are cross-validated on both, then fitted."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.checks.edits import Copies
from vitspur.checks.names.grouping import NO_GROUP, Grouping
from vitspur.repairs import ridge
from vitspur.repairs.choosing import Judge
from vitspur.stats.heads import Head, Sample, Standardiser

# With few images a fold should cost few of the counter-examples; with many, fewer folds save time.
FOLDS = 20
FOLDS_OF_MANY = 5
MANY_IMAGES = 5000
LEAST_IN_GROUP = 3  # A smaller inferred group is as likely a mistake, and would weigh as much as any other.
BALANCED = ", with the cues balanced"  # follows a class's name

# For each fold, its mask over the originals, and a head that was not fitted on it.
FoldHeads = Sequence[tuple[np.ndarray, Head]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Says what a fit weighs. A class's originals count as one group unless they have a grouping."""

    grouping: Grouping | None = None
    copies: Sequence[Copies] = ()
    weights: np.ndarray | None = None  # of the originals, within their groups
    only_validation: bool = False


def folds_of(originals: Sample, seed: int) -> list[np.ndarray]:
    return originals.folds(FOLDS if len(originals) < MANY_IMAGES else FOLDS_OF_MANY, np.random.default_rng(seed))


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
        self._standardise = Standardiser.of(originals.features)
        rows = [np.arange(len(originals)), *(np.array(one_set.rows) for one_set in copies)]
        self._edits = np.repeat(np.arange(len(rows)), [len(part) for part in rows])  # 0, or its set of copies
        self.copies = copies
        self.origins = np.concatenate(rows).astype(int)  # each row's original
        self.features = np.concatenate([originals.features, *copies_features])
        self.labels = originals.labels[self.origins]
        self.is_original = self._edits == 0
        self.of_training = self.origins < len(train)

        codes = np.zeros(len(originals), int) if strata is None else strata.codes - NO_GROUP
        self.folds = folds_of(dataclasses.replace(originals, attributes=codes), seed)

    def weights(self, recipe: Recipe, left_out: np.ndarray | None = None) -> np.ndarray:
        """Returns a weight for each row, such that each class weighs the same with each group, and with each edit."""
        wanted = {id(one_set) for one_set in recipe.copies}
        edits = [edit for edit, one_set in enumerate(self.copies, start=1) if id(one_set) in wanted]
        is_used = self.is_original | np.isin(self._edits, edits)
        if recipe.only_validation:
            is_used &= ~self.of_training
        if left_out is not None:
            is_used &= ~left_out[self.origins]
        weights = is_used.astype(float)
        if recipe.weights is not None:
            weights[self.is_original] *= recipe.weights

        codes = np.zeros(len(self._originals), int) if recipe.grouping is None else self._without_tiny(recipe.grouping)
        parts = np.where(self.is_original, codes[self.origins], codes.max() + self._edits)
        groups = Sample(self.features, self.labels, parts).groups
        return np.asarray(weights / np.bincount(groups, weights).clip(1e-12)[groups])

    def fit(
        self, recipe: Recipe, left_out: np.ndarray | None = None, settings: ridge.Settings | None = None
    ) -> tuple[Head, ridge.Settings]:
        """Returns a ridge head. Without `settings`, it picks its penalty."""
        weights = self.weights(recipe, left_out)
        used = weights > 0
        targets = self.labels[used, None] == np.arange(self.labels.max() + 1)
        head, settings = ridge.weighted(self._standardise(self.features[used]), targets, weights[used], settings)
        return self._standardise.folded(head), settings

    def held_out(self, head: Head, fold_heads: FoldHeads) -> np.ndarray:
        """Returns each row's logits. A fold, with its copies, gets those of its own head, and the rest `head`'s."""
        logits = head.logits(self.features)
        for fold, fold_head in fold_heads:
            rows = fold[self.origins]
            logits[rows] = fold_head.logits(self.features[rows])
        return logits

    def judge(
        self,
        classes: Sequence[str],
        groupings: Sequence[tuple[Grouping, int]],
        weights: np.ndarray | None,
        rows: np.ndarray,
        least: int,
    ) -> Judge:
        """Returns the groups among `rows`: each class by each grouping, under the `weights`, and under each edit.

        A grouping comes with the fewest images that a group of it needs. Any other group needs `least`.
        """
        parts = {} if groupings else {"": (self.is_original, least)}
        for grouping, least_of_these in groupings:
            codes = np.where(self.is_original, grouping.codes[self.origins], NO_GROUP)
            parts |= {f"/{name}": (codes == code, least_of_these) for code, name in enumerate(grouping.names)}
        if weights is not None:
            parts[BALANCED] = self.is_original, least
        names = np.array(["", *(one_set.name for one_set in self.copies)])[self._edits]
        parts |= {f" {one_set.name}": (names == one_set.name, least) for one_set in self.copies}
        groups = {}
        for part, (inside, needed) in parts.items():
            members = np.flatnonzero(inside & rows)
            for label in np.flatnonzero(np.bincount(self.labels[members]) >= needed).tolist():
                groups[classes[label] + part] = members[self.labels[members] == label]
        units = self._originals.units
        balanced = [name + BALANCED for name in classes if name + BALANCED in groups]
        return Judge(
            dict(sorted(groups.items())),
            None if units is None else units[self.origins],
            {} if weights is None else {name: weights[groups[name]] for name in balanced},
            edited=[name for name, members in groups.items() if not self.is_original[members[0]]],
        )

    def _without_tiny(self, grouping: Grouping) -> np.ndarray:
        """Returns the codes, with an image that has no group, or a tiny one, in its class's largest."""
        codes = grouping.codes.copy()
        for label in np.unique(self._originals.labels):
            in_class = self._originals.labels == label
            own = codes[in_class]
            sizes = np.bincount(own[own != NO_GROUP], minlength=1)
            codes[in_class] = np.where((own != NO_GROUP) & (sizes[own] >= LEAST_IN_GROUP), own, sizes.argmax())
        return codes
