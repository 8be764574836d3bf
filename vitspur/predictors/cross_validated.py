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
    def _held_out(self) -> np.ndarray:
        features = self._backbone.features(self._fitting)
        return cross_validation.held_out_logits(features, self._labels, self._folds, self._classes)

    def _get(self, images: ImageSet, kind: str, mask: AttentionMask | None = None) -> np.ndarray:
        return super()._get(images, kind) if kind == "logits" else self._backbone._get(images, kind)

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        whole = images.whole or images
        if (whole.name, whole.fingerprint) == (self._fitting.name, self._fitting.fingerprint):
            return {"logits": self._held_out[images.rows] if images.whole else self._held_out}
        return {"logits": self._head.logits(self._backbone.features(images))}
