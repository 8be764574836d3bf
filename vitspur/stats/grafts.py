"""A concept is grafted into images, beside a control. The scores show an effect long before the answers flip."""

import dataclasses
import functools

import numpy as np
from scipy import special, stats

from vitspur.stats.gaps import FLOOR, Gap, Paired
from vitspur.stats.scored import Scored
from vitspur.stats.shift import LARGE, LEVEL
from vitspur.stats.verdicts import Verdict

LEAST_GAP = 0.1  # of accuracy, where the concept is added or where it is erased
LEAST_MOVE = 0.1  # of the distance between the classes
LEAST_PAIRS = 8


@dataclasses.dataclass(frozen=True)
class Grafted:
    """Holds the model's logits for each image without the concept and with it."""

    favoured: np.ndarray  # for each class, whether the concept goes with it
    labels: np.ndarray
    without: np.ndarray
    with_it: np.ndarray
    # Pairs that share any of these three are not independent.
    donors: np.ndarray
    controls: np.ndarray
    units: np.ndarray | None
    distance: float  # between the usual scores of the favoured classes and of the others

    @property
    def is_added(self) -> np.ndarray:
        """The concept is added to the other classes' images, and erased from those of the favoured ones."""
        return np.asarray(~self.favoured[self.labels])

    @functools.cached_property
    def answers(self) -> Paired:
        """Returns the pairs as two classes, favoured and not. The control is the version that suits the image."""
        without, with_it = (self.favoured[logits.argmax(axis=1)].astype(int) for logits in (self.without, self.with_it))
        scored = Scored(("others", "favoured"), self.favoured[self.labels].astype(int), without, units=self.units)
        return Paired(scored, with_it).swap_sides(~self.is_added)

    def gap(self, added: bool) -> Gap | None:
        rows = self.is_added == added
        return self.answers[rows].gap() if rows.any() else None

    @functools.cached_property
    def moves(self) -> np.ndarray:
        return score(self.with_it, self.favoured) - score(self.without, self.favoured)

    def move(self, level: float = LEVEL / 2) -> tuple[float, float, float]:
        """Returns the mean move of the score as a share of the `distance`, and limits that err with chance `level`."""
        margin = max(_margin_of_error(self.moves, groups, level) for groups in self._clusterings)
        mean = float(self.moves.mean())
        return mean / self.distance, (mean - margin) / self.distance, (mean + margin) / self.distance

    def verdict(self, level: float) -> Verdict:
        if len(self.labels) < LEAST_PAIRS:
            return "inconclusive"
        size, low, _ = self.move(level)
        if low > 0 and (size >= LARGE or any(self._flips_answers(added, size, level) for added in (True, False))):
            return "shortcut"
        if self.answers.loss(LEVEL).high < LARGE and self.move(LEVEL)[2] < LARGE:
            return "none_found"
        return "inconclusive"

    @property
    def is_futile(self) -> bool:
        """Tells whether more pairs are unlikely to prove anything."""
        gaps = [gap.size for gap in (self.gap(added=True), self.gap(added=False)) if gap]
        return self.verdict(LEVEL) == "none_found" and (max(gaps) < LEAST_GAP / 2 or self.move()[1] <= 0)

    def _flips_answers(self, added: bool, move: float, level: float) -> bool:
        """A few flips count only beside a fair move of the score: those of borderline images can be luck."""
        pairs = self.answers[self.is_added == added]
        loss = pairs.loss(LEVEL / 2)
        return bool(
            pairs.loss(level / 2).low > FLOOR or (loss.value >= LEAST_GAP and loss.low > 0 and move >= LEAST_MOVE)
        )

    @property
    def _clusterings(self) -> list[np.ndarray]:
        clusterings = [np.arange(len(self.labels)), self.donors, self.controls]
        return clusterings if self.units is None else [*clusterings, self.units]


def score(logits: np.ndarray, favoured: np.ndarray) -> np.ndarray:
    """Returns the log-odds of the favoured classes against the others."""
    return np.asarray(special.logsumexp(logits[:, favoured], axis=1) - special.logsumexp(logits[:, ~favoured], axis=1))


def distance(logits: np.ndarray, labels: np.ndarray, favoured: np.ndarray) -> float:
    """Returns how far apart the two sides' scores lie, or if the model hardly parts them, twice their spread."""
    scores = score(logits, favoured)
    inside = favoured[labels]
    apart = np.median(scores[inside]) - np.median(scores[~inside]) if inside.any() and not inside.all() else 0.0
    return max(float(apart), 2 * float(scores.std()), 1e-6)


def _margin_of_error(values: np.ndarray, groups: np.ndarray, level: float) -> float:
    """Student's, with the standard error that allows for any dependence within the groups."""
    _, numbers = np.unique(groups, return_inverse=True)
    sums = np.bincount(numbers, values - values.mean())
    count = len(sums)
    if count < 2:
        return np.inf
    return float(stats.t.isf(level, count - 1) * np.sqrt(count / (count - 1) * (sums**2).sum()) / len(values))
