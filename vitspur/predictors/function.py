"""Any Python function from images to scores is a predictor."""

from collections.abc import Callable, Set

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vitspur.data.formats.images import decode
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError
from vitspur.predictors.base import AttentionMask, Outputs, Predictor

BATCH_SIZE = 32
LACKS = dict.fromkeys(("features", "attention", "masking"), "a function gives only its scores")


class FunctionPredictor(Predictor):
    """Wraps a function from a list of Pillow RGB images to their logits, (images, classes)."""

    def __init__(self, function: Callable[[list[Image.Image]], ArrayLike], num_classes: int) -> None:
        super().__init__(LACKS)
        self._function, self._num_classes = function, num_classes

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if mask or kinds != {"logits"}:
            raise InputError("A function gives only its scores: it has no features, and no attention to mask.")
        examples, parts = images.examples(), []
        for start in range(0, len(examples), BATCH_SIZE):
            batch = [decode(examples[row]["image"]) for row in range(len(examples))[start : start + BATCH_SIZE]]
            parts.append(np.array(self._function(batch), np.float32))
            if parts[-1].shape != (shape := (len(batch), self._num_classes)) or not np.isfinite(parts[-1]).all():
                raise InputError(f"The function must return finite logits of shape {shape} for {images.name}.")
        return {"logits": np.concatenate(parts)}
