"""Where the user has no model, heads on a frozen backbone stand in for one."""

import functools
from collections.abc import Set

import numpy as np

from vitspur.classifiers.base import AttentionMask, Classifier, Outputs
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.stats import cross_validation
from vitspur.stats.heads import Head

NO_FOLD = -1


class CrossValidated(Classifier):
    """Scores each of the `fitting` images by the other folds' head, and any other image by the head of all."""

    def __init__(self, backbone: Classifier, fitting: ImageSet, folds: np.ndarray, num_classes: int) -> None:
        super().__init__({**backbone.lacks, "masking": "the heads were fitted for this audit"})
        self.grid = backbone.grid
        self._backbone = backbone
        self._fitting = fitting
        self._folds = folds
        self._num_classes = num_classes
        # By record, so that an edited image gets the head that never saw its original.
        keys = [(record.split, record.id) for record in fitting.records]
        self._fold_of = dict(zip(keys, folds.tolist(), strict=True))

    def files(self) -> dict[str, str]:
        rows = ([record.id, record.unit, fold] for record, fold in zip(self._fitting.records, self._folds, strict=True))
        return {"folds.csv": tables.render(["id", "unit", "fold"], rows)}

    def expect(self, images: ImageSet, kind: str) -> None:
        self._backbone.expect(images, kind)

    def outputs(self, images: ImageSet, kind: str, mask: AttentionMask | None = None) -> np.ndarray:
        """Remembers nothing itself: the same pixels under another record may belong to another fold."""
        return self._compute(images, {kind}, mask)[kind]

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        return {
            kind: self._logits(images) if kind == "logits" else self._backbone.outputs(images, kind) for kind in kinds
        }

    def _logits(self, images: ImageSet) -> np.ndarray:
        folds = np.array([self._fold_of.get((record.split, record.id), NO_FOLD) for record in images.records])
        features = self._backbone.features(images)
        logits = np.zeros((len(folds), self._num_classes), np.float32)
        for fold in np.unique(folds).tolist():
            head = self._head_of_all if fold == NO_FOLD else self._fold_heads[fold]
            logits[folds == fold] = head.logits(features[folds == fold])
        return logits

    @functools.cached_property
    def _head_of_all(self) -> Head:
        features = self._backbone.features(self._fitting)
        return cross_validation.fit(features, self._fitting.labels, self._folds, self._num_classes)

    @functools.cached_property
    def _fold_heads(self) -> dict[int, Head]:
        features = self._backbone.features(self._fitting)
        return cross_validation.fold_heads(features, self._fitting.labels, self._folds, self._num_classes)
