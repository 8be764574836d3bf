"""These measures say where an attention rollout falls: on which patches, and how much of it on the object."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def top_patches(flow: np.ndarray, count: int) -> np.ndarray:
    """Returns a (rows, columns) mask of the patches that are among some patch's `count` most attended."""
    between_patches = flow[1:, 1:]
    grid = math.isqrt(len(flow) - 1)
    chosen = np.argsort(-between_patches, axis=1, kind="stable")[:, :count]
    return np.isin(np.arange(grid * grid), chosen).reshape(grid, grid)


def on_object(images: Iterable[tuple[np.ndarray, np.ndarray | None, int]], names: Sequence[str]) -> dict[str, Any]:
    """Returns the mean share of attention on the object, and of area: equal if attention is spread evenly.

    Each image comes as its map, the object's share of each patch (None without a mask), and its place in `names`.
    """
    totals = np.zeros((len(names), 3))
    for attention, coverage, group in images:
        if coverage is not None:
            totals[group] += 1, np.average(coverage, weights=attention), coverage.mean()

    def means(count: float, attention: float, area: float) -> dict[str, Any]:
        if not count:
            return {"count": 0, "attention": None, "area": None}
        return {"count": int(count), "attention": float(attention / count), "area": float(area / count)}

    return means(*totals.sum(axis=0)) | {"groups": {name: means(*row) for name, row in zip(names, totals, strict=True)}}
