"""An object's mask is the user's where there is one. DINOv2 finds the others, and knows when it cannot."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from vitspur import cache
from vitspur.annotators import fetching, passes, segmentation
from vitspur.data.image_sets import ImageSet
from vitspur.data.masks import Mask, covered
from vitspur.devices import compiling
from vitspur.progress import Progress
from vitspur.weights import adapt, loading

MODEL = "dinov2_s14"
KEY = "eval.mask_weights"
SIZE = 224
FITTED_ON = 96  # images
LEAST_USABLE = 0.6  # Below this share, even the masks that look usable are not believed.
MOST_AREA = 0.95  # of a user's mask, which must leave some background


@dataclasses.dataclass(frozen=True)
class Masked:
    """Holds those images of a set that have a usable mask."""

    images: ImageSet
    masks: Sequence[Mask]
    rows: list[int]  # in the set
    num_given: int  # how many of the masks are the user's
    usable_share: float | None  # of the masks that DINOv2 found, if it looked for any

    @property
    def has_no_objects(self) -> bool:
        return not self.rows and self.usable_share is not None

    @property
    def failure(self) -> str:
        """Returns the reason if there are no masks to go by."""
        if self.rows:
            return ""
        if self.usable_share is None:
            return "the masks of data.masks are empty, or leave no background"
        return (
            f"the object masks failed: {self.usable_share:.0%} of the images have an object that stands out from a "
            "background. X-rays, textures and close-ups have none. Give your own masks as data.masks"
        )


class ObjectFinder:
    def __init__(self, weights: str, fitting: ImageSet, given: Mapping[str, Mask], progress: Progress) -> None:
        """What an object looks like is learnt from a sample of `fitting`, without its labels."""
        self._weights = fetching.Weights(MODEL, weights, KEY)
        self._given = given
        self._progress = progress
        by_content = sorted(range(len(fitting.digests)), key=fitting.digests.__getitem__)
        self._fitting = fitting.subset(by_content[:FITTED_ON])
        self._cache = cache.Arrays("annotations")

    def add(self, given: Mapping[str, Mask]) -> None:
        """Takes the user's masks of further images."""
        self._given = {**given, **self._given}

    def masked(self, images: ImageSet, find: Callable[[ImageSet], np.ndarray] | None = None) -> Masked:
        """Returns the images that have a mask. `find` stands in for `grids`, for a caller that has stored them."""
        given = {row: self._given[record.id] for row, record in enumerate(images.records) if record.id in self._given}
        masks = {row: mask for row, mask in given.items() if 0 < covered(mask, (64, 64)).mean() < MOST_AREA}
        num_given = len(masks)
        usable_share = None
        if others := [row for row in range(len(images.records)) if row not in given]:
            try:
                grids = (find or self.grids)(images.subset(others))
            except fetching.UnavailableError:
                if not masks:
                    raise
            else:
                usable_share = float(grids.any(axis=(1, 2)).mean())
                if usable_share >= LEAST_USABLE:
                    masks |= {row: grid for row, grid in zip(others, grids, strict=True) if grid.any()}
        rows = sorted(masks)
        return Masked(images.subset(rows), [masks[row] for row in rows], rows, num_given, usable_share)

    def grids(self, images: ImageSet) -> np.ndarray:
        """Returns each image's mask by patch, over 0.5 on the object, or all zeros if it is not usable."""

        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            weights = self._patch_classifier
            batches = passes.over(images.subset(rows), SIZE, self._step, "Finding the objects", self._progress)
            return (segmentation.segment(tokens, attention, weights) for tokens, attention in batches)

        maker = ["masks", self._weights.digest, self._fitting.fingerprint]
        return np.stack(self._cache.for_each(maker, images.digests, compute))

    @functools.cached_property
    def _patch_classifier(self) -> np.ndarray:
        key = ["patch classifier", self._weights.digest, self._fitting.fingerprint]
        weights = self._cache.read(key)
        if weights is None:
            batches = passes.over(self._fitting, SIZE, self._step, "Learning what the objects are", self._progress)
            weights = segmentation.fit(np.concatenate([segmentation.seeds(*batch) for batch in batches]))
            self._cache.write(key, weights)
        return weights

    @functools.cached_property
    def _step(self) -> Callable[[np.ndarray], Any]:
        model = adapt.with_image_size(loading.load(MODEL, str(self._weights.path))[0], SIZE)
        network: Any = model.network
        step = compiling.inference(
            lambda params, pixels, kernels: network.patches_and_attention(params, model.normalisation(pixels), kernels)
        )
        return functools.partial(step, jax.device_put(model.params))
