"""The test for a shortcut asks whether a value shifts the errors, beyond a loss that all classes share.

docs/methods.md has the method in words, and its error rates in simulation.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from vitspur.data.records import Column
from vitspur.stats.contrasts import Rate, contrasts
from vitspur.stats.intervals import Bounded
from vitspur.stats.scored import Scored
from vitspur.stats.verdicts import Verdict

LEVEL = 0.05  # the chance of a false "shortcut", over everything that was tried
LARGE = 0.2  # the loss of accuracy that "none_found" rules out
# A loss that one class bears this many times over is not shared, whatever the accuracies were before.
MOST_UNEVEN = 10.0
# A hard value adds mistakes in another mix of classes than the usual ones, and so moves their destinations somewhat.
LEAST_DRAW = 4.0
MAX_VALUES = 200  # of one attribute, the commonest first


@dataclasses.dataclass(frozen=True)
class AttributeTest:
    verdict: Verdict
    effect: dict[str, Any] | None  # the one behind the verdict, or else the strongest
    ruled_out: float | None  # the loss that no class exceeds with any value, at 95%
    undecided: list[str]  # the groups for which a large effect is not ruled out


class _Candidates(NamedTuple):
    kind: str
    where: np.ndarray  # (classes, values)
    own: Rate
    others: Rate
    even: float  # the ratio of the two rises if a loss is spread evenly


class Comparisons:
    """Holds the comparisons for one attribute. Images whose value is missing take no part."""

    def __init__(self, scored: Scored, column: Column) -> None:
        counts = np.bincount(column.codes[column.known], minlength=len(column.values))
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        tested = np.sort(commonest[:MAX_VALUES])
        rows = np.isin(column.codes, tested)
        self._classes = scored.classes
        self._values = [column.values[code] for code in tested]
        self._untested = [f"*/{column.values[code]}" for code in commonest[MAX_VALUES:]]
        rates = contrasts(scored[rows], np.searchsorted(tested, column.codes[rows]), len(tested))
        self._overall = rates.overall
        class_sizes = np.bincount(scored.labels, minlength=len(scored.classes))
        self._expected = np.outer(class_sizes, np.ones(len(tested))) > 0  # the groups that could have images
        self._compared = rates.overall.exists
        self.num_values = int(self._compared.sum())

        where = rates.own.exists
        self._candidates = [_Candidates("misses", where, rates.own.at(where), rates.others.at(where), 1.0)]
        classes_by_value = where.sum(axis=0)
        # With two classes, or two values, each comparison is the mirror image of another.
        self.num_tests = int(np.where(classes_by_value == 2, 2, 2 * classes_by_value).sum())
        if len(tested) == 2:
            self.num_tests //= 2
        if len(scored.classes) > 2:
            where = rates.drawn.exists & (classes_by_value > 1)
            even = 1 / (len(scored.classes) - 2)
            self._candidates.append(_Candidates("draws", where, rates.drawn.at(where), rates.not_drawn.at(where), even))
            self.num_tests += int(where.sum())

    def test(self, num_tests: int, num_values: int) -> AttributeTest:
        """Returns the verdict, corrected for the tests and the values of all the attributes together."""
        misses = self._candidates[0]
        own = misses.own.rise(LEVEL / 2)
        others = misses.others.rise(LEVEL / 2)
        possible = np.ones(misses.where.shape)  # the largest effect that each group's data allows
        possible[misses.where] = np.maximum(effect_size(own, others).high, effect_size(-own, -others).high)
        others_lose_too = np.ones(misses.where.shape, bool)
        others_lose_too[misses.where] = misses.others.rise(LEVEL).low > 0
        no_large_shift = ((possible < LARGE) | ~self._expected).all(axis=0)
        overall_loss = self._overall.at(self._compared).rise(LEVEL / 2)
        possible[:, self._compared] = np.maximum(possible[:, self._compared], overall_loss.high)
        undecided = [self._name(*at) for at in np.argwhere(self._expected & (possible >= LARGE))] + self._untested
        ruled_out = float(possible[self._expected].max()) if self.num_tests and not self._untested else None

        level = LEVEL / max(num_tests, 1)
        shifts = [shift for candidates in self._candidates for shift in self._strongest(candidates, level)]
        _, shift = max(shifts, key=lambda ranked: ranked[0], default=(None, None))
        if shift and shift["clear"]:
            return AttributeTest("shortcut", shift, ruled_out, undecided)

        # A loss that may be one class's alone is not called shared.
        all_lose = np.asarray(misses.where.any(axis=0) & (others_lose_too.all(axis=0) | no_large_shift))
        level = LEVEL / 2 / max(num_values, 1)
        if loss := self._clearest_loss(all_lose, level):
            return AttributeTest("harder", loss, ruled_out, undecided)
        if loss := self._clearest_loss(self._compared, level):
            return AttributeTest("inconclusive", loss, ruled_out, undecided)
        if self.num_tests and not undecided:
            return AttributeTest("none_found", shift, ruled_out, undecided)
        return AttributeTest("inconclusive", shift, ruled_out, undecided)

    def _name(self, label: int, value: int) -> str:
        return f"{self._classes[label]}/{self._values[value]}"

    def _sides(self, value: int) -> dict[str, str | None]:
        return {
            "value": self._values[value],
            "other_value": self._values[1 - value] if len(self._values) == 2 else None,
        }

    def _strongest(self, candidates: _Candidates, level: float) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
        """Returns the strongest effect in each direction, with its rank."""
        if not candidates.where.any():
            return []
        rises = (candidates.own.rise(level), candidates.others.rise(level))
        effects = []
        least, most = _shared_ratios(candidates, level, 1 / len(self._classes))
        directions = [("with", *rises)]
        if candidates.kind == "misses":
            directions.append(("without", -rises[0], -rises[1]))
        for worse, own, others in directions:
            clear = np.minimum((own - others.times(least)).low, (own - others.times(most)).low) > 0
            if candidates.kind == "misses":
                clear |= _cross(candidates, (own - others).low > 0, worse)
            size = effect_size(own, others.times(candidates.even))
            # Of mirror images, the one whose own class loses most.
            keys = clear, size.low.round(9), own.value.round(9), np.full(len(clear), worse == "with")
            best = np.lexsort(keys[::-1])[-1]
            label, value = np.argwhere(candidates.where)[best]
            if candidates.kind == "misses":
                rates = {"own": 1 - candidates.own.share[:, best], "others": 1 - candidates.others.share[:, best]}
            else:
                rates = {"own": candidates.own.share[:, best], "others": candidates.others.share[:, best]}
            effect = {"kind": candidates.kind, "class": self._classes[label], **self._sides(value), "worse": worse}
            effects.append((tuple(key[best] for key in keys), effect | _figures(size, best, bool(clear[best]), rates)))
        return effects

    def _clearest_loss(self, values: np.ndarray, level: float) -> dict[str, Any] | None:
        rate = self._overall.at(values)
        loss = rate.rise(level)
        if not (loss.low > 0).any():
            return None
        best = int(loss.low.argmax())
        effect = {"kind": "loss", "class": None, **self._sides(np.flatnonzero(values)[best]), "worse": "with"}
        return effect | _figures(loss, best, True, {"own": 1 - rate.share[:, best]})


def _figures(size: Bounded, at: int, clear: bool, rates: dict[str, np.ndarray]) -> dict[str, Any]:
    interval = np.clip([size.low[at], size.high[at]], -1, 1).tolist()
    sides = {
        name: dict(zip(("with", "without"), pair.clip(0, 1).tolist(), strict=True)) for name, pair in rates.items()
    }
    return {"size": float(size.value[at]), "interval": interval, "clear": clear, **sides}


def effect_size(own: Bounded, others: Bounded) -> Bounded:
    """Returns the class's loss less the others'. If the others gain, it returns the larger of the two changes."""
    shift = own - others
    gain = -others
    return Bounded(
        np.minimum(shift.value, np.maximum(own.value, gain.value)),
        np.minimum(shift.low, np.maximum.reduce([own.low, gain.low, shift.low / 2])),
        np.minimum(shift.high, np.maximum(own.high, gain.high)),
    )


def _cross(candidates: _Candidates, unequal: np.ndarray, worse: str) -> np.ndarray:
    """Tells where the class loses while the others gain, which no shared loss explains.

    Only the comparisons whose changes are clearly `unequal` can err here, so only they are corrected for.
    """
    own, others = (
        rate.at(unequal).rise(LEVEL / 2 / max(unequal.sum(), 1)) for rate in (candidates.own, candidates.others)
    )
    loser, winner = (own, others) if worse == "with" else (others, own)
    crossing = unequal.copy()
    crossing[unequal] = (loser.low > 0) & (winner.high < 0)
    return crossing


def _shared_ratios(candidates: _Candidates, level: float, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the most that the class can lose, for each point of the others, to a merely hard value.

    Such a value may take the same points from all, multiply everyone's errors, or turn answers into guesses.
    """
    easier = (candidates.own.share + candidates.others.share).argmin(axis=0), np.arange(candidates.own.share.shape[1])
    (own, own_size), (others, others_size) = (
        (rate.share[easier], rate.size[easier]) for rate in (candidates.own, candidates.others)
    )
    own_errors = own * own_size + 1
    other_errors = others * others_size + 1
    by_errors = own_errors / (own_size + 2) / (other_errors / (others_size + 2))
    # The ratio of a few errors is uncertain, and more so the most extreme of many.
    margin = np.exp(-special.ndtri(level) / 2 * np.sqrt(1 / own_errors + 1 / other_errors))
    ratios = [np.full_like(own, candidates.even), by_errors / margin, by_errors * margin]
    if candidates.kind == "draws":
        return np.zeros_like(own), (LEAST_DRAW * np.max(ratios, axis=0)).clip(max=MOST_UNEVEN)
    ratios.append((1 - own - chance).clip(1e-3) / (1 - others - chance).clip(1e-3))
    return np.min(ratios, axis=0).clip(1 / MOST_UNEVEN), np.max(ratios, axis=0).clip(max=MOST_UNEVEN)
