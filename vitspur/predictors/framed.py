"""A model from elsewhere runs as a Flax network, with its own crop and filter and with the data's classes."""

from collections.abc import Callable, Sequence, Set

import grain
import numpy as np
from PIL import Image

from vitspur.data.formats.framing import Framing
from vitspur.data.image_sets import ImageSet
from vitspur.data.pipeline import Example
from vitspur.predictors.base import AttentionMask, Outputs
from vitspur.predictors.feature_cache import FeatureCache
from vitspur.predictors.function import prepared
from vitspur.predictors.network import FlaxPredictor, finite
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

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        """Applies the head on the host, where its classes become the data's. The step's counts are of no use then."""
        outputs = self._through_network(images, {"features", *kinds} - {"logits"}, mask, with_logits=False)
        head = self.head
        parts = np.array_split(outputs["features"], 1 + len(images.digests) // 256)  # A head may have 21,843 classes.
        with np.errstate(all="ignore"):
            logits = np.concatenate([self._merge(head.logits(part)) for part in parts])
        return {kind: outputs[kind] for kind in kinds - {"logits"}} | finite({"logits": logits}, images.name)

    def _examples(self, images: ImageSet) -> Sequence[Example]:
        def framed(example: Example) -> Example:
            return example | {"image": np.asarray(prepared(f"{example['image']!s:.300}", example["image"], self.view))}

        return grain.MapDataset.source(images.examples()).map(framed)
