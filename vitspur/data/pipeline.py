"""Batches of uint8 images, read through Grain."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import grain
import numpy as np

from vitspur.data import images

Example = dict[str, Any]
Batch = dict[str, np.ndarray]


def train_batches(
    examples: Sequence[Example], *, size: int, batch_size: int, crop: bool, seed: int, first_step: int
) -> contextlib.closing[Any]:
    """Endless, reshuffled each epoch. A step's batch depends on the seed and the step alone."""

    def augment(example: Example, rng: np.random.Generator) -> Example:
        return _decode(example, size, rng if crop else None)

    stream = grain.MapDataset.source(examples).seed(seed).shuffle().repeat().random_map(augment)
    return _batches(stream[first_step * batch_size :], batch_size)


def eval_batches(examples: Sequence[Example], *, size: int, batch_size: int) -> contextlib.closing[Any]:
    """Every example once, in order. The last batch may be short."""
    return _batches(grain.MapDataset.source(examples).map(lambda example: _decode(example, size, None)), batch_size)


def _decode(example: Example, size: int, crop_rng: np.random.Generator | None) -> Example:
    image = images.decode(example["image"])
    if crop_rng:
        image = image.crop(images.random_crop_box(*image.size, crop_rng))
    label, attribute = np.int32(example["label"]), np.int32(example["attribute"])
    return {"image": images.squash(image, size), "label": label, "attribute": attribute}


def _batches(stream: grain.MapDataset, batch_size: int) -> contextlib.closing[Any]:
    # Threads suffice: Pillow releases the GIL while it decodes and resizes.
    threads = min(os.cpu_count() or 1, 32)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=max(batch_size, threads))
    return contextlib.closing(iter(stream.to_iter_dataset(options).batch(batch_size)))
