"""Each value of an attribute is set against the other values within each class, so that class shares have no say."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import sparse

from vitspur.stats.intervals import Bounded, ratio, squared_unit_sizes
from vitspur.stats.scored import Scored


class Rate(NamedTuple):
    """Holds shares of mistakes, and what each is worth in independent images. Axis 0 is (with the value, without)."""

    share: np.ndarray
    size: np.ndarray

    @property
    def exists(self) -> np.ndarray:
        return np.asarray((self.size > 0).all(axis=0))

    def at(self, where: np.ndarray) -> "Rate":
        return Rate(self.share[:, where], self.size[:, where])

    def rise(self, level: float) -> Bounded:
        """Returns how many more mistakes there are with the value."""
        return Bounded.share(self.share[0], self.size[0], level) - Bounded.share(self.share[1], self.size[1], level)


@dataclasses.dataclass(frozen=True)
class Contrasts:
    """The rates have the shape (2, classes, values), or (2, values) for `overall`. A size of 0 marks no comparison."""

    own: Rate  # mistakes on the class
    others: Rate  # mistakes on the other classes
    overall: Rate
    drawn: Rate  # the other classes' images that are taken for this class
    not_drawn: Rate  # the rest of the mistakes on those images


def contrasts(scored: Scored, codes: np.ndarray, values: int) -> Contrasts:
    shape = (len(scored.classes), values)
    wrong = ~scored.right
    cells = scored.labels * values + codes

    def both_sides(chosen: np.ndarray) -> np.ndarray:
        within = np.bincount(chosen, minlength=shape[0] * values).reshape(shape).astype(float)
        return np.stack([within, within.sum(axis=1, keepdims=True) - within])

    counts = both_sides(cells)
    squares = _squares(scored.labels, codes, scored.units, shape)
    by_class = Rate(ratio(both_sides(cells[wrong]), counts), ratio(counts**2, squares))
    # A unit with images in several of the groups makes their pooled rate worth less.
    pooled = _squares(np.zeros_like(codes), codes, scored.units, (1, values))
    across_classes = ratio(pooled, squares.sum(axis=1, keepdims=True))
    apart = squares[0].sum(axis=1, keepdims=True) - squares[0]
    spanning = ratio(squares[1], apart), across_classes[0, 0], ratio(pooled[1, 0], apart.sum(axis=0))
    own, others = _with_the_same_mix(counts[0], by_class.share[0], by_class.size[0], *spanning)

    # Mantel and Haenszel's weights, the same on both sides.
    weights = ratio(counts.prod(axis=0), counts.sum(axis=0))
    mistakes = weights * by_class.share
    variances = ratio(weights**2, by_class.size) * across_classes
    total, all_mistakes, variance = (part.sum(axis=-2, keepdims=True) for part in (weights, mistakes, variances))
    overall = Rate(ratio(all_mistakes, total)[:, 0], ratio(total**2, variance)[:, 0])

    rest = np.where((weights > 0).sum(axis=0) > (weights > 0), total - weights, 0)
    drawn = ratio(_taken_for(scored[wrong], codes[wrong], ratio(weights, counts)), rest)
    size = ratio(rest**2, variance - variances)
    return Contrasts(own, others, overall, Rate(drawn, size), Rate(ratio(all_mistakes - mistakes, rest) - drawn, size))


def _with_the_same_mix(
    counts: np.ndarray,
    errors: np.ndarray,
    sizes: np.ndarray,
    own_spanning: np.ndarray,
    spanning_with: np.ndarray,
    spanning_without: np.ndarray,
) -> tuple[Rate, Rate]:
    """Returns each class's rates and the other classes', as means over tables of two classes by two values.

    The class and the others then meet the remaining values in the same mix, and the others are the same mix of
    classes on both sides. Otherwise one hard value would pass for a shift at every other value.
    """
    links = ratio(counts, np.outer(counts.sum(axis=1), counts.sum(axis=0)))
    differ = 1 - np.eye(counts.shape[1])
    variances = ratio(1, sizes)
    shares, worth = np.zeros((2, 2, 2, *counts.shape))
    for label in np.flatnonzero(counts.any(axis=1)):
        others = links * counts[label] * (np.arange(len(counts)) != label)[:, None]
        of_values = others.T @ counts * differ
        of_classes = others @ differ * counts
        total = of_values.sum(axis=0)
        sums = [
            [errors[label] * total, errors[label] @ of_values],
            [(errors * of_classes).sum(axis=0), ((others * errors).T @ counts * differ).sum(axis=0)],
        ]
        spreads = [
            [variances[label] * total**2, variances[label] @ of_values**2 * own_spanning[label]],
            [
                (variances * of_classes**2).sum(axis=0) * spanning_with,
                ((others**2 * variances).T @ counts**2 * differ).sum(axis=0) * spanning_without,
            ],
        ]
        shares[:, :, label] = ratio(sums, total)
        worth[:, :, label] = ratio(total**2, spreads)
    return Rate(shares[0], worth[0]), Rate(shares[1], worth[1])


def _taken_for(mistakes: Scored, codes: np.ndarray, per_image: np.ndarray) -> np.ndarray:
    """Returns the weight of the mistakes that name each class, with each value and without it."""
    labels = mistakes.labels
    predicted = mistakes.predicted
    classes, values = per_image.shape[1:]
    with_value, to_take_out = (
        np.bincount(predicted * values + codes, side[labels, codes], classes * values).reshape(classes, values)
        for side in per_image
    )
    confusion = sparse.csr_array((np.ones(len(labels)), (predicted, labels)), shape=(classes, classes))
    return np.stack([with_value, confusion @ per_image[1] - to_take_out])


def _squares(labels: np.ndarray, codes: np.ndarray, units: np.ndarray | None, shape: tuple[int, int]) -> np.ndarray:
    """Returns the sums of the units' squared sizes in each class, with each value and without it."""
    cells = labels * shape[1] + codes
    count = shape[0] * shape[1]
    within = squared_unit_sizes(cells, units, count).reshape(shape)
    if units is None:
        return np.stack([within, within.sum(axis=1, keepdims=True) - within])
    _, member, sizes = np.unique(units * shape[0] + labels, return_inverse=True, return_counts=True)
    # The sum of (whole - within)**2, multiplied out, needs no pass over the units for each value.
    crossed = np.bincount(cells, sizes[member], count).reshape(shape)
    return np.stack([within, crossed.sum(axis=1, keepdims=True) - 2 * crossed + within])
