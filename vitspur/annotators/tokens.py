"""DINOv2 describes each patch of an image by a token. One pass serves the masks, the concepts and the groups."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from vitspur import cache
from vitspur.annotators import fetching, passes
from vitspur.data.image_sets import ImageSet
from vitspur.devices import compiling
from vitspur.progress import Progress
from vitspur.weights import adapt, loading

MODEL = "dinov2_s14"
KEY = "eval.mask_weights"
SIZE = 224


@dataclasses.dataclass(frozen=True)
class Patches:
    """Holds the patches of some images, in reading order. Only a token's direction counts, so a byte a number does."""

    rows: Sequence[np.ndarray]  # for each image, a record of its `tokens` and of the class token's `attention`

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, tokens: np.ndarray, attention: np.ndarray) -> Self:
        """Takes (images, patches, width) and (images, patches)."""
        rows = np.empty(attention.shape, [("tokens", np.int8, tokens.shape[-1:]), ("attention", np.float32)])
        rows["tokens"] = np.round(127 * tokens / np.abs(tokens).max(axis=-1, keepdims=True).clip(1e-9))
        rows["attention"] = attention
        return cls(list(rows))

    def subset(self, rows: Sequence[int]) -> Self:
        return type(self)([self.rows[row] for row in rows])

    @property
    def grid(self) -> int:
        """Returns the number of patches along a side."""
        return round(len(self.rows[0]) ** 0.5)

    def tokens(self, row: int) -> np.ndarray:
        """Returns one image's (patches, width), each of unit length."""
        return unit_length(self.rows[row]["tokens"].astype(np.float32))

    def summaries(self) -> np.ndarray:
        """Returns a row for each image: its mean token, and that of the patches that the class token attends to."""

        def summary(row: int) -> np.ndarray:
            tokens = self.tokens(row)
            return unit_length(np.stack([tokens.mean(axis=0), self.rows[row]["attention"] @ tokens])).ravel()

        return np.stack([summary(row) for row in range(len(self))])


class PatchReader:
    def __init__(self, weights: str, progress: Progress) -> None:
        self._weights = fetching.Weights(MODEL, weights, KEY)
        self._progress = progress
        self._cache = cache.Arrays("annotations")
        self._in_memory: dict[str, np.ndarray] = {}

    @property
    def digest(self) -> str:
        return self._weights.digest

    def read(self, images: ImageSet) -> Patches:
        """Keeps them in memory and in the cache, at 100 kB an image."""

        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            return (np.stack(batch.rows) for batch in self._compute(unknown.subset(rows)))

        unknown = images.subset([row for row, digest in enumerate(images.digests) if digest not in self._in_memory])
        arrays = self._cache.for_each(["patches", self.digest], unknown.digests, compute)
        self._in_memory |= zip(unknown.digests, arrays, strict=True)
        return Patches([self._in_memory[digest] for digest in images.digests])

    def stream(self, images: ImageSet) -> Iterator[Patches]:
        """Yields one image's at a time, and keeps none: it may be given a whole training set."""
        unknown = [row for row, digest in enumerate(images.digests) if digest not in self._in_memory]
        computed = (row for batch in self._compute(images.subset(unknown)) for row in batch.rows)
        for digest in images.digests:
            yield Patches([self._in_memory[digest] if digest in self._in_memory else next(computed)])

    def _compute(self, images: ImageSet) -> Iterator[Patches]:
        for tokens, attention in passes.over(images, SIZE, self._step, f"Describing {images.name}", self._progress):
            yield Patches.of(tokens, attention)

    @functools.cached_property
    def _step(self) -> Callable[[np.ndarray], Any]:
        model = adapt.with_image_size(loading.load(MODEL, str(self._weights.path))[0], SIZE)
        network: Any = model.network
        step = compiling.inference(
            lambda params, pixels, kernels: network.patches_and_attention(params, model.normalisation(pixels), kernels)
        )
        return functools.partial(step, jax.device_put(model.params))


def unit_length(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-9))
