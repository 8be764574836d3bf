"""An object's mask is the user's where there is one. DINOv2 finds the others, and knows when it cannot."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vitspur import cache
from vitspur.analysis import segmentation
from vitspur.annotators import fetching, passes
from vitspur.data.edits.swapping import Cutouts, Mask, covered
from vitspur.data.image_sets import ImageSet
from vitspur.progress import Progress
from vitspur.training import compiling
from vitspur.weights import adapt, loading, tensor_files

MODEL, KEY, SIZE = "dinov2_s14", "eval.mask_weights", 224
FITTED_ON = 96  # images
LEAST_SOUND = 0.6  # Below this share, even the masks that look sound are not believed.
MOST_AREA = 0.95  # of a user's mask, which must leave some background


@dataclasses.dataclass(frozen=True)
class Masked:
    """Holds those images of a set that have a mask."""

    cutouts: Cutouts
    rows: list[int]
    given: int  # how many of the masks are the user's
    sound: float | None  # the share of the found masks that passed the checks, if any were sought

    @property
    def finds_no_objects(self) -> bool:
        return not self.rows and self.sound is not None

    @property
    def failure(self) -> str:
        """Returns the reason if there are no masks to go by."""
        if self.rows:
            return ""
        if self.sound is None:
            return "the masks of data.masks are empty, or leave no background"
        return (
            f"the object masks failed: {self.sound:.0%} of the images have an object that stands out from a "
            "background. X-rays, textures and close-ups have none. Give your own masks as data.masks"
        )


class ObjectFinder:
    def __init__(self, weights: str, fitting: ImageSet, given: Mapping[str, Mask], progress: Progress) -> None:
        """Loads nothing yet. What an object looks like is learnt from a sample of `fitting`, without its labels."""
        self._weights, self._given, self._progress = weights, given, progress
        by_content = sorted(range(len(fitting.digests)), key=fitting.digests.__getitem__)
        self._fitting = fitting.subset(by_content[:FITTED_ON])

    @functools.cached_property
    def path(self) -> Path:
        return fetching.weights(MODEL, self._weights, KEY)

    def add(self, given: Mapping[str, Mask]) -> None:
        """Takes the user's masks of further images."""
        self._given = {**given, **self._given}

    def masked(self, images: ImageSet, find: Callable[[ImageSet], np.ndarray] | None = None) -> Masked:
        """Returns the images that have a mask. `find` stands in for `grids`, for a caller that has stored them."""
        masks = {row: self._given[one.id] for row, one in enumerate(images.records) if one.id in self._given}
        others, sound = [row for row in range(len(images.records)) if row not in masks], None
        masks = {row: mask for row, mask in masks.items() if 0 < covered(mask, (64, 64)).mean() < MOST_AREA}
        given = len(masks)
        try:
            if others:
                grids = (find or self.grids)(images.subset(others))
                if (sound := float(grids.any(axis=(1, 2)).mean())) >= LEAST_SOUND:
                    masks |= {row: grid for row, grid in zip(others, grids, strict=True) if grid.any()}
        except fetching.UnavailableError:
            if not masks:
                raise
        rows = sorted(masks)
        return Masked(Cutouts(images.subset(rows), [masks[row] for row in rows]), rows, given, sound)

    def grids(self, images: ImageSet) -> np.ndarray:
        """Returns each image's mask by patch, over 0.5 on the object, or all zeros if it is not sound."""

        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            weights = self._classifier
            batches = passes.over(images.subset(rows), SIZE, self._step, "Finding the objects", self._progress)
            return (segmentation.segment(tokens, attention, weights) for tokens, attention in batches)

        return np.stack(
            cache.Arrays("annotations").for_each(
                ["masks", self._digest, self._fitting.fingerprint], images.digests, compute
            )
        )

    @functools.cached_property
    def _classifier(self) -> np.ndarray:
        def compute(_: list[int]) -> list[np.ndarray]:
            batches = passes.over(self._fitting, SIZE, self._step, "Learning what the objects are", self._progress)
            return [segmentation.fit(np.concatenate([segmentation.seeds(*batch) for batch in batches]))[None]]

        return cache.Arrays("annotations").for_each(
            ["object classifier", self._digest], [self._fitting.fingerprint], compute
        )[0]

    @functools.cached_property
    def _step(self) -> Callable[[np.ndarray], Any]:
        model = adapt.with_image_size(loading.load(MODEL, str(self.path))[0], SIZE)
        network: Any = model.network
        step = compiling.inference(
            lambda params, pixels, kernels: network.patches_and_attention(params, model.normalisation(pixels), kernels)
        )
        return functools.partial(step, jax.device_put(model.params))

    @functools.cached_property
    def _digest(self) -> str:
        return tensor_files.sha256(self.path)
