"""A model from elsewhere runs as a Flax network, with its own crop and filter and with the data's classes."""

from collections.abc import Callable, Iterator, Sequence, Set

import grain
import numpy as np
from PIL import Image

from vitspur.analysis.heads import Head
from vitspur.data.formats.framing import Framing
from vitspur.data.pipeline import Example
from vitspur.predictors.base import AttentionMask, Outputs
from vitspur.predictors.feature_cache import FeatureCache
from vitspur.predictors.function import prepared
from vitspur.predictors.network import FlaxPredictor
from vitspur.progress import Progress
from vitspur.training.sharding import BatchLayout
from vitspur.weights.pretrained import Pretrained


class FramedPredictor(FlaxPredictor):
    def __init__(
        self,
        model: Pretrained,
        layout: BatchLayout,
        progress: Progress,
        framing: Framing,
        merge: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        super().__init__(model, layout, progress)
        self._framing, self._merge, self._cache = framing, merge, FeatureCache(model, repr(framing))

    def view(self, image: Image.Image) -> Image.Image:
        return self._framing(image)

    def batches(
        self, examples: Sequence[Example], kinds: Set[str], mask: AttentionMask | None, title: str
    ) -> Iterator[Outputs]:
        def framed(example: Example) -> Example:
            return example | {"image": np.asarray(prepared(f"{example['image']!s:.300}", example["image"], self.view))}

        return super().batches(grain.MapDataset.source(examples).map(framed), kinds, mask, title)

    def _logits(self, head: Head, features: np.ndarray) -> np.ndarray:
        parts = np.array_split(features, 1 + len(features) // 256)  # A head may have 21,843 classes.
        return np.concatenate([self._merge(head.logits(part)) for part in parts])
