"""Grain reads the images into batches of uint8."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any

import grain
import numpy as np
from PIL import Image

from vitspur import threads
from vitspur.data.formats import images
from vitspur.data.sampling import Sampling

Example = dict[str, Any]
Batch = dict[str, np.ndarray]


def train_batches(
    examples: Sequence[Example],
    *,
    size: int,
    batch_size: int,
    crop: bool,
    seed: int,
    first_step: int,
    precrop_size: int = 0,
    own_rows: Sequence[int] | None = None,
    sampling: Sampling | None = None,
    swap: Callable[[int, np.random.Generator], Image.Image | None] | None = None,
) -> contextlib.closing[Any]:
    """Yields batches endlessly, reshuffled each epoch. A step's batch depends on the seed and the step alone.

    A crop is BiT's if there is a `precrop_size`, else the Inception crop. Of each batch, only `own_rows` are read.
    `swap` may give another image in a row's place.
    """

    def augment(row: int, rng: np.random.Generator) -> Example:
        example = examples[row]
        image = (swap and swap(row, rng)) or images.decode(example["image"])
        if crop and precrop_size:
            top, left = rng.integers(precrop_size - size + 1, size=2)
            return _labelled(images.squash(image, precrop_size)[top : top + size, left : left + size], example)
        if crop:
            image = image.crop(images.random_crop_box(*image.size, rng))
        return _labelled(images.squash(image, size), example)

    rows = (sampling or Sampling(np.arange(len(examples)))).stream(seed)
    return _batches(rows.random_map(augment)[first_step * batch_size :], batch_size, own_rows, size)


def eval_batches(
    examples: Sequence[Example], *, size: int, batch_size: int, own_rows: Sequence[int] | None = None
) -> contextlib.closing[Any]:
    """Yields every example once, in order. The last batch may be short, and with `own_rows` even empty."""

    def squash(example: Example) -> Example:
        return _labelled(images.squash(images.decode(example["image"]), size), example)

    return _batches(grain.MapDataset.source(examples).map(squash), batch_size, own_rows, size)


def rows_of(examples: Sequence[Example], rows: Sequence[int]) -> Sequence[Example]:
    """Returns a view of some rows, which reads nothing until asked."""
    return grain.MapDataset.source(rows).map(lambda row: examples[row])


def _labelled(pixels: np.ndarray, example: Example) -> Example:
    return {"image": pixels, "label": np.int32(example["label"]), "attribute": np.int32(example["attribute"])}


def _batches(
    stream: grain.MapDataset, batch_size: int, own_rows: Sequence[int] | None, size: int
) -> contextlib.closing[Any]:
    """Yields equally many batches on every host, to avoid a deadlock."""
    rows = range(batch_size) if own_rows is None else own_rows
    whole_batches, rest = divmod(len(stream), batch_size)
    count = whole_batches * len(rows) + sum(row < rest for row in rows)

    def own_example(index: int) -> Example:
        return stream[index // len(rows) * batch_size + rows[index % len(rows)]]

    def batches() -> Generator[Batch, None, None]:
        made = 0
        if count:
            options = grain.ReadOptions(num_threads=threads.COUNT, prefetch_buffer_size=max(len(rows), threads.COUNT))
            own = grain.MapDataset.range(count).map(own_example).to_iter_dataset(options).batch(len(rows))
            with contextlib.closing(iter(own)) as filled:
                for batch in filled:
                    made += 1
                    yield batch
        nobody = np.zeros(0, np.int32)
        for _ in range(made, whole_batches + bool(rest)):
            yield {"image": np.zeros((0, size, size, 3), np.uint8), "label": nobody, "attribute": nobody}

    return contextlib.closing(batches())
