"""These intervals for shares, and for sums of shares, count units where images belong together."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Z = float(special.ndtri(0.975))


def wilson(share: ArrayLike, size: ArrayLike) -> np.ndarray:
    """Returns the 95% Wilson interval, on a new last axis. The size need not be whole."""
    share = np.asarray(share, float)
    size = np.asarray(size, float)
    denominator = 2 * (size + Z**2)
    centre = (2 * size * share + Z**2) / denominator
    half = Z / denominator * np.sqrt(4 * size * share * (1 - share) + Z**2)
    return np.stack([np.where(share == 0, 0, centre - half), np.where(share == 1, 1, centre + half)], axis=-1)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divides, with 0 where the denominator is not positive."""
    numerator, denominator = np.broadcast_arrays(numerator, denominator)
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)


def squared_unit_sizes(cells: np.ndarray, units: np.ndarray | None, count: int) -> np.ndarray:
    """Returns, for each of `count` cells, the sum over the units of the square of their images in it."""
    if units is None:
        return np.bincount(cells, minlength=count).astype(float)
    pairs, sizes = np.unique(units * count + cells, return_counts=True)
    return np.bincount(pairs % count, sizes.astype(float) ** 2, count)


def effective_sizes(cells: np.ndarray, units: np.ndarray | None, count: int) -> np.ndarray:
    """Returns what each cell is worth in independent images, if a unit's images all fail or pass together (Kish).

    That is the number of its units if they are equally large, and less if they are not.
    """
    return ratio(np.bincount(cells, minlength=count).astype(float) ** 2, squared_unit_sizes(cells, units, count))


@dataclasses.dataclass(frozen=True)
class Bounded:
    """Holds estimates with their confidence limits."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def share(cls, share: np.ndarray, size: np.ndarray, level: float) -> Self:
        """Returns Clopper and Pearson's limits, each wrong with a chance of `level` at most, however few the images."""
        share = share.clip(0, 1)
        hits = share * size
        misses = (1 - share) * size
        low = np.where(hits > 1e-9, special.betaincinv(hits.clip(1e-9), misses + 1, level), 0)
        high = np.where(misses > 1e-9, 1 - special.betaincinv(misses.clip(1e-9), hits + 1, level), 1)
        return cls(share, low, high)

    def __sub__(self, other: Self) -> Self:
        """Returns the difference of independent estimates, by recovering their variances (Zou and Donner 2008)."""
        value = self.value - other.value
        below = np.hypot(self.value - self.low, other.high - other.value)
        above = np.hypot(self.high - self.value, other.value - other.low)
        return type(self)(value, value - below, value + above)

    def __neg__(self) -> Self:
        return type(self)(-self.value, -self.high, -self.low)

    def times(self, positive: ArrayLike) -> Self:
        return type(self)(self.value * positive, self.low * positive, self.high * positive)
