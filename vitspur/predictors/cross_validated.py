"""Where the user has no model, heads on a frozen backbone stand in for one."""

import functools
from collections.abc import Set

import numpy as np

from vitspur.analysis import cross_validation
from vitspur.analysis.heads import Head
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import labels_and_attributes
from vitspur.predictors.base import AttentionMask, Outputs, Predictor

NO_MASKING = {"masking": "the heads were fitted for this audit"}


class CrossValidated(Predictor):
    """Scores each of the `fitting` images by the other folds' head, and any other image by the head of all."""

    def __init__(self, backbone: Predictor, fitting: ImageSet, folds: np.ndarray, num_classes: int) -> None:
        super().__init__({**backbone.lacks, **NO_MASKING})
        self.grid, self._backbone, self._fitting = backbone.grid, backbone, fitting
        self._labels, self._folds, self._classes = labels_and_attributes(fitting.records)[0], folds, num_classes

    def expect(self, images: ImageSet, kind: str) -> None:
        self._backbone.expect(images, kind)

    @functools.cached_property
    def _head(self) -> Head:
        return cross_validation.fit(self._backbone.features(self._fitting), self._labels, self._folds, self._classes)

    @functools.cached_property
    def _fold_heads(self) -> dict[int, Head]:
        features = self._backbone.features(self._fitting)
        return cross_validation.fold_heads(features, self._labels, self._folds, self._classes)

    def _get(self, images: ImageSet, kind: str, mask: AttentionMask | None = None) -> np.ndarray:
        if kind != "logits":
            return self._backbone._get(images, kind)
        # By record, so that an edited image gets the head that never saw its original.
        fold_of = dict(zip(((one.split, one.id) for one in self._fitting.records), self._folds.tolist(), strict=True))
        folds = np.array([fold_of.get((record.split, record.id), -1) for record in images.records])
        features, logits = self._backbone.features(images), np.zeros((len(folds), self._classes), np.float32)
        for fold in np.unique(folds).tolist():
            head = self._head if fold < 0 else self._fold_heads[fold]
            logits[folds == fold] = head.logits(features[folds == fold])
        return logits

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        return {kind: self._get(images, kind) for kind in kinds}
