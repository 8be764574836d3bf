"""A classifier is all that a check or a repair sees of a model."""

import abc
import collections
import uuid
from collections.abc import Mapping, Sequence, Set
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from vitspur.data.image_sets import ImageSet
from vitspur.data.records import labels_and_attributes
from vitspur.data.splitting import bundle_numbers
from vitspur.stats.groups import GroupCounts
from vitspur.stats.heads import Sample

# What a classifier may be unable to do. Stored predictions lack `other_images`, and may lack `scores`: their logits
# then only mark the class. A model that crops lacks the `whole_view`.
Ability = Literal["scores", "other_images", "features", "attention", "masking", "whole_view"]
# The reason for each ability that is lacking.
Lacks = Mapping[Ability, str]
# Arrays with a row for each image, by kind: logits, features, attention_maps or rollouts.
Outputs = dict[str, np.ndarray]


class AttentionMask(NamedTuple):
    distance: int
    metric: str = "chebyshev"


class Classifier(abc.ABC):
    """Gives a logit for each of the data's classes. It remembers each pass, so that one serves all who ask."""

    name = "the model"  # for a report's title, and so without folders
    notes: Sequence[str] = ()  # on what it is and how it runs
    grid = 0  # patches along a side, if it has attention

    def __init__(self, lacks: Lacks) -> None:
        self.lacks = lacks
        self._expected: dict[str, set[str]] = collections.defaultdict(set)
        self._known: dict[tuple[str, AttentionMask | None], Outputs] = {}

    @abc.abstractmethod
    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        """Returns all of `kinds`, and whatever else comes free with one pass over the images."""

    def logits(self, images: ImageSet, mask: AttentionMask | None = None) -> np.ndarray:
        return self.outputs(images, "logits", mask)

    def predicted(self, images: ImageSet) -> np.ndarray:
        return np.asarray(self.logits(images).argmax(axis=-1))

    def features(self, images: ImageSet) -> np.ndarray:
        """Returns the input of the head."""
        return self.outputs(images, "features")

    def labelled_features(self, images: ImageSet) -> Sample:
        labels, attributes = labels_and_attributes(images.records)
        return Sample(self.features(images), labels, attributes, bundle_numbers(images.records))

    def attention_maps(self, images: ImageSet) -> np.ndarray:
        """Returns the class token's row of the rollout, as (images, rows, columns)."""
        return self.outputs(images, "attention_maps")

    def rollouts(self, images: ImageSet) -> np.ndarray:
        """Returns (images, tokens, tokens), which is too much for more than a few images."""
        return self.outputs(images, "rollouts")

    def counts(self, images: ImageSet, mask: AttentionMask | None = None) -> GroupCounts | None:
        """Returns the groups' counts, if the pass that gave the images' logits counted them as it went."""
        return None

    def view(self, image: Image.Image) -> Image.Image:
        """Returns the part of the image that the model sees, which attention maps are laid over."""
        return image

    def fingerprint(self) -> str:
        """Returns the key under which outputs are stored. By default nothing that was stored is ever reused."""
        return uuid.uuid4().hex

    def warnings(self) -> list[str]:
        """Returns what is in doubt about its answers. Some of that shows only once it has run."""
        return []

    def files(self) -> dict[str, str]:
        """Returns the tables that say how it was made, by name."""
        return {}

    def expect(self, images: ImageSet, kind: str) -> None:
        """Has the first pass over the images keep `kind` too. Nothing is computed yet."""
        self._expected[(images.whole or images).fingerprint].add(kind)

    def forget(self) -> None:
        self._expected.clear()
        self._known.clear()

    def remember(self, images: ImageSet, logits: np.ndarray) -> None:
        """Takes stored logits in place of a pass. A pass that is made for something else replaces them."""
        self._known[images.fingerprint, None] = {"logits": logits}

    def outputs(self, images: ImageSet, kind: str, mask: AttentionMask | None = None) -> np.ndarray:
        known = self._known.setdefault((images.fingerprint, mask), {})
        if kind in known:
            return known[kind]
        if mask is not None:
            known |= self._compute(images, {kind}, mask)
            return known[kind]
        if images.whole:
            expected_of_whole = self._expected[images.whole.fingerprint]
            if expected_of_whole and kind in {"logits", *expected_of_whole}:
                return self.outputs(images.whole, kind)[images.rows]
        still_expected = self._expected[images.fingerprint] - known.keys()
        known |= self._compute(images, {kind, *still_expected}, None)
        return known[kind]
