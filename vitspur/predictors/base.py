"""The predictor's interface remembers each pass, so that one pass over a set of images serves all who ask."""

import abc
import collections
import uuid
from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np
from PIL import Image

from vitspur.analysis.groups import GroupCounts
from vitspur.analysis.heads import Sample
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import labels_and_attributes
from vitspur.data.splitting import bundle_numbers

# Arrays with a row for each image, by kind: logits, features, attention_maps or rollouts.
Outputs = dict[str, np.ndarray]


class AttentionMask(NamedTuple):
    distance: int
    metric: str = "chebyshev"


class Predictor(abc.ABC):
    """Every predictor gives logits. `lacks` says why it cannot give `features` or `attention`, or do `masking`.

    Stored predictions also lack `other_images`, and may lack `scores`: their logits then only mark the class.
    """

    grid = 0  # patches along a side, if it has attention

    def __init__(self, lacks: Mapping[str, str]) -> None:
        self.lacks = lacks
        self._expected: dict[str, set[str]] = collections.defaultdict(set)
        self._known: dict[tuple[str, AttentionMask | None], Outputs] = {}

    @abc.abstractmethod
    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        """Returns all of `kinds`, and whatever else comes free with one pass over the images."""

    def fingerprint(self) -> str:
        """Returns the key under which outputs are stored. By default nothing that was stored is ever reused."""
        return uuid.uuid4().hex

    def logits(self, images: ImageSet, mask: AttentionMask | None = None) -> np.ndarray:
        return self._get(images, "logits", mask)

    def predicted(self, images: ImageSet) -> np.ndarray:
        return np.asarray(self.logits(images).argmax(axis=-1))

    def counts(self, images: ImageSet, mask: AttentionMask | None = None) -> GroupCounts | None:
        """Returns the groups' counts, if the pass that gave the images' logits counted them as it went."""
        return None

    def view(self, image: Image.Image) -> Image.Image:
        """Returns the part of the image that the model sees, which attention maps are laid over."""
        return image

    def features(self, images: ImageSet) -> np.ndarray:
        """Returns the input of the head."""
        return self._get(images, "features")

    def attention_maps(self, images: ImageSet) -> np.ndarray:
        """Returns the class token's row of the rollout, as (images, rows, columns)."""
        return self._get(images, "attention_maps")

    def rollouts(self, images: ImageSet) -> np.ndarray:
        """Returns (images, tokens, tokens), which is too much for more than a few images."""
        return self._get(images, "rollouts")

    def expect(self, images: ImageSet, kind: str) -> None:
        """Has the first pass over the images keep `kind` too. Nothing is computed yet."""
        self._expected[(images.whole or images).fingerprint].add(kind)

    def remember(self, images: ImageSet, logits: np.ndarray) -> None:
        """Takes stored logits in place of a pass. A pass that is made for something else replaces them."""
        self._known[images.fingerprint, None] = {"logits": logits}

    def _get(self, images: ImageSet, kind: str, mask: AttentionMask | None = None) -> np.ndarray:
        known = self._known.setdefault((images.fingerprint, mask), {})
        if kind in known:
            return known[kind]
        on_whole = images.whole and mask is None and self._expected[images.whole.fingerprint]
        if images.whole and on_whole and kind in {"logits", *on_whole}:
            return self._get(images.whole, kind)[images.rows]
        expected = self._expected[images.fingerprint] - known.keys() if mask is None else set()
        known |= self._compute(images, {kind, *expected}, mask)
        return known[kind]


def sample(predictor: Predictor, images: ImageSet) -> Sample:
    """Returns the features, labels and attributes of a split or the holdout."""
    return Sample(predictor.features(images), *labels_and_attributes(images.records), bundle_numbers(images.records))
