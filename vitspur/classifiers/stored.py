"""Predictions that were made elsewhere are a classifier of those images alone."""

from collections.abc import Set

import numpy as np

from vitspur.classifiers.base import Ability, AttentionMask, Classifier, Outputs
from vitspur.data.formats.answers import Answers
from vitspur.data.image_sets import ImageSet

NEEDS_A_MODEL: tuple[Ability, ...] = ("features", "attention", "masking", "other_images")


class StoredPredictions(Classifier):
    """Holds a row for each test image. The predictions stand even where the scores would favour another class."""

    def __init__(self, answers: Answers) -> None:
        lacks = dict.fromkeys(NEEDS_A_MODEL, "there are predictions but no model")
        if answers.logits is None:
            lacks["scores"] = "the predictions have no scores"
        super().__init__(lacks)
        self._answers = answers

    def predicted(self, images: ImageSet) -> np.ndarray:
        return _rows_for(images, self._answers.predicted)

    def warnings(self) -> list[str]:
        return list(self._answers.warnings)

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if self._answers.logits is not None:
            return {"logits": _rows_for(images, self._answers.logits)}
        one_hot = self.predicted(images)[:, None] == np.arange(len(self._answers.classes))
        return {"logits": one_hot.astype(np.float32)}


def _rows_for(images: ImageSet, of_all: np.ndarray) -> np.ndarray:
    return of_all[images.rows] if images.whole else of_all
