"""Working copies spare a run from decoding the same images in every epoch."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur import cache
from vitspur.data import crops
from vitspur.data.formats import images

FORMAT_VERSION = 1
# A scheduler or a container may allow far less than the machine has, hence the fixed limit.
MEMORY_BYTES = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4, 8 << 30)
SAMPLED = 32


class Decoded(Sequence[dict[str, Any]]):
    """Gives examples whose image is the crop's working copy. It keeps them in memory, up to `memory` bytes.

    Given the images' `digests`, it also keeps in the cache the copies that are much smaller than their photographs.
    """

    def __init__(
        self, examples: Sequence[dict[str, Any]], crop: crops.Crop, digests: Sequence[str] = (), memory: int = 0
    ) -> None:
        self.crop = crop
        self._examples = examples
        self._digests = digests
        self._room = memory
        self._kept: dict[int, dict[str, Any]] = {}
        self._cached = cache.Arrays("reduced") if digests else None

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, row: Any) -> Any:
        if row in self._kept:
            return self._kept[row]
        example = self._examples[row]
        example = {"image": self._copy(row, example["image"]), **{key: example[key] for key in ("label", "attribute")}}
        if self._room >= example["image"].nbytes:
            self._kept[row] = example
            self._room = self._room - example["image"].nbytes
        return example

    def sampled_shapes(self) -> np.ndarray:
        """Returns the heights and widths of some copies, to estimate the room that all would take."""
        rows = np.unique(np.linspace(0, len(self) - 1, SAMPLED, dtype=int)).tolist()
        return np.array([self[row]["image"].shape[:2] for row in rows])

    def _copy(self, row: int, file: Any) -> np.ndarray:
        if self._cached is None:
            return self.crop.working_copy(images.decode(file))
        key = [FORMAT_VERSION, self._digests[row], repr(self.crop)]
        copy = self._cached.read(key)
        if copy is None:
            image = images.decode(file)
            copy = self.crop.working_copy(image)
            if crops.is_large(image) and copy.size < 3 * image.width * image.height:
                self._cached.write(key, copy)
        return copy
