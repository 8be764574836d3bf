"""Counter-examples are few, so training and validation are pooled: heads are cross-validated on both, then fitted."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from vitspur.analysis import cross_validation, refit
from vitspur.analysis.choosing import Judge
from vitspur.analysis.heads import Head, Sample, Standardiser
from vitspur.repair.evidence import Copies, Grouping

# With few images a fold should cost few of the counter-examples; with many, fewer folds save time.
FOLDS, MANY_IMAGES = 20, 5000
LEAST_IN_GROUP = 3  # A smaller inferred group is as likely a mistake, and would weigh as much as any other.


@dataclasses.dataclass(frozen=True)
class Recipe:
    grouping: Grouping | None = None
    copies: Sequence[Copies] = ()


class Pool:
    """Its rows are the training images, the validation images, and then each set of copies."""

    def __init__(
        self,
        originals: Sample,
        training: int,
        copies: Sequence[tuple[Copies, np.ndarray]],
        strata: np.ndarray,
        seed: int,
    ) -> None:
        """The first `training` of the originals are the training split's. Each set of copies has its features."""
        self._originals, self._training, self._copies = originals, training, [one for one, _ in copies]
        self.origins = np.concatenate([np.arange(len(originals)), *(one.rows for one in self._copies)]).astype(int)
        self.edits = np.repeat(np.arange(len(copies) + 1), [len(originals), *(len(one.rows) for one in self._copies)])
        self.features = np.concatenate([originals.features, *(features for _, features in copies)])
        self.labels, self.of_training = originals.labels[self.origins], self.origins < training
        self._standardise = Standardiser.of(originals.features)
        count = FOLDS if len(originals) < MANY_IMAGES else refit.FOLDS
        folds = dataclasses.replace(originals, attributes=strata).folds(count, np.random.default_rng(seed))
        self._folds = [fold[self.origins] for fold in folds]

    def fit(self, recipe: Recipe, rows: np.ndarray | bool = True) -> tuple[Head, refit.Settings]:
        """Returns a ridge head for which each class weighs the same with each group, and with each edit."""
        codes = np.zeros(len(self._originals), int) if recipe.grouping is None else self._settled(recipe.grouping)
        tags = np.where(self.edits > 0, codes.max() + self.edits, codes[self.origins])
        wanted = [0, *(edit for edit, one in enumerate(self._copies, 1) if any(one is it for it in recipe.copies))]
        used = np.isin(self.edits, wanted) & rows
        head, settings = refit.ridge(Sample(self._standardise(self.features[used]), self.labels[used], tags[used]))
        return self._standardise.folded(head), settings

    def held_out(self, recipe: Recipe) -> np.ndarray:
        """Returns each row's logits by a head that saw neither it nor its original."""
        logits = np.zeros((len(self.labels), self.labels.max() + 1))
        for fold in self._folds:
            logits[fold] = self.fit(recipe, ~fold)[0].logits(self.features[fold])
        return logits

    def by_a_refit(self, fitted: refit.Refit) -> np.ndarray:
        """Returns the logits of a head that was fitted or tuned on validation, held out there."""
        logits = fitted.head.logits(self.features)
        for fold, head in fitted.folds:
            rows = np.concatenate([np.zeros(self._training, bool), fold])[self.origins]
            logits[rows] = head.logits(self.features[rows])
        return logits

    def by_the_trained_head(self, head: Head, frozen: bool) -> np.ndarray:
        """Returns its logits. It has learnt the training rows, so with `frozen` a plain head stands in there."""
        logits = head.logits(self.features)
        spread = logits.std(axis=1).mean()
        for fold in self._folds if frozen else ():
            others, rows = ~fold & self.is_original, fold & self.of_training
            stand_in = cross_validation.plain(self.features[others], self.labels[others], len(head.bias))
            its_own = stand_in.logits(self.features)
            logits[rows] = its_own[rows] * spread / (its_own.std(axis=1).mean() or 1)
        return logits

    @functools.cached_property
    def is_original(self) -> np.ndarray:
        return np.asarray(self.edits == 0)

    def judge(self, classes: Sequence[str], grouping: Grouping | None, rows: np.ndarray, least: int) -> Judge:
        """Returns the groups among `rows`: each class by `grouping`, and each class under each edit."""
        parts = {"": self.is_original}
        if grouping:
            codes = grouping.codes[self.origins]
            parts = {f"/{name}": self.is_original & (codes == code) for code, name in enumerate(grouping.names)}
        for edit, one in enumerate(self._copies, 1):
            parts[f" {one.name}"] = (self.edits == edit) | parts.get(f" {one.name}", False)
        groups = {}
        for part, inside in parts.items():
            members = np.flatnonzero(inside & rows)
            for label in np.flatnonzero(np.bincount(self.labels[members]) >= least).tolist():
                groups[classes[label] + part] = members[self.labels[members] == label]
        units = self._originals.units
        return Judge(dict(sorted(groups.items())), None if units is None else units[self.origins])

    def _settled(self, grouping: Grouping) -> np.ndarray:
        """Returns the codes, with an image that has no group, or a tiny one, in its class's largest."""
        codes, labels = grouping.codes.copy(), self._originals.labels
        for own in (labels == label for label in np.unique(labels)):
            sizes = np.bincount(codes[own & (codes >= 0)], minlength=1)
            codes[own] = np.where((codes[own] >= 0) & (sizes[codes[own]] >= LEAST_IN_GROUP), codes[own], sizes.argmax())
        return codes
