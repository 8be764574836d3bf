"""An annotator runs on this host's first device, so that all hosts get its answers without a gather."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vitspur.data import pipeline
from vitspur.data.image_sets import ImageSet
from vitspur.progress import Progress

BATCH_SIZE = 8


def padded(step: Callable[[np.ndarray], Any], rows: np.ndarray) -> list[np.ndarray]:
    """Returns the arrays that `step` makes of a batch. A short batch is padded, so that one program serves all."""
    full = np.resize(rows, (BATCH_SIZE, *rows.shape[1:]))
    return [np.asarray(output)[: len(rows)] for output in step(full)]


def over(
    images: ImageSet, size: int, step: Callable[[np.ndarray], Any], title: str, progress: Progress
) -> Iterator[list[np.ndarray]]:
    """Yields the outputs for each batch of the squashed images."""
    with (
        pipeline.eval_batches(images.examples(), size=size, batch_size=BATCH_SIZE) as batches,
        progress(title, "images", 0, len(images.digests)) as advance,
    ):
        for batch in batches:
            yield padded(step, batch["image"])
            advance(len(batch["image"]))
