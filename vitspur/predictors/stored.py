"""Predictions that were made elsewhere are a predictor of those images alone."""

from collections.abc import Set

import numpy as np

from vitspur.data.image_sets import ImageSet
from vitspur.predictors.base import AttentionMask, Outputs, Predictor

LACKS = dict.fromkeys(("features", "attention", "masking", "other_images"), "there are predictions but no model")


class StoredPredictor(Predictor):
    """Holds a row for each test image. The predictions stand even where the scores would favour another class."""

    def __init__(self, predicted: np.ndarray, logits: np.ndarray | None, num_classes: int) -> None:
        super().__init__(LACKS | ({"scores": "the predictions have no scores"} if logits is None else {}))
        self._predicted, self._logits, self._num_classes = predicted, logits, num_classes

    def predicted(self, images: ImageSet) -> np.ndarray:
        return self._predicted[images.rows] if images.whole else self._predicted

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if self._logits is None:
            return {"logits": (self.predicted(images)[:, None] == np.arange(self._num_classes)).astype(np.float32)}
        return {"logits": self._logits[images.rows] if images.whole else self._logits}
