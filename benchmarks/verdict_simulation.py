"""Measures how often the verdict cries shortcut where there is none, and how often it finds one.

python benchmarks/verdict_simulation.py [--draws=500]
"""

import argparse
import collections
import dataclasses

import numpy as np
from scipy import special

from vitspur.data.records import Column
from vitspur.stats.attributes import run_tests
from vitspur.stats.scored import Scored
from vitspur.stats.verdicts import VERDICTS, strongest

LOSSES = ("none", "points", "odds", "errors", "guesses")


@dataclasses.dataclass(frozen=True)
class World:
    """No attribute favours a class. The first value of the first attribute is harder, in the way of `loss`."""

    classes: int
    values: int
    attributes: int
    images: int
    per_unit: int = 1
    uneven: bool = False  # classes of other sizes and accuracies, tied to the values, and errors with a pattern
    worst_error: float = 0.25  # of an uneven world's classes, where no value is hard

    def draw(self, loss: str, rng: np.random.Generator) -> tuple[Scored, list[Column]]:
        count = self.images // self.per_unit
        shares = 1 / np.arange(1, self.classes + 1) if self.uneven else np.ones(self.classes)
        labels = rng.choice(self.classes, count, p=shares / shares.sum())
        codes = rng.integers(self.values, size=(self.attributes, count))
        error = np.full(count, 0.1)
        if self.uneven:
            codes = np.where(rng.random(codes.shape) < 0.6, labels % self.values, codes)
            error = rng.permutation(np.linspace(0.05, self.worst_error, self.classes))[labels]
        harder = {
            "none": error,
            "points": error + 0.1,
            "odds": special.expit(special.logit(error) + 1),
            "errors": 2 * error,
            "guesses": 0.7 * error + 0.3 * (1 - 1 / self.classes),
        }
        error = np.where(codes[0] == 0, harder[loss], error)

        # Units differ in size, and nine images in ten share their unit's fate.
        units = np.repeat(np.arange(count), 1 + rng.poisson(self.per_unit - 1, count))
        luck = np.where(rng.random(len(units)) < 0.9, rng.random(count)[units], rng.random(len(units)))
        mistaken = (labels + rng.integers(1, self.classes, count)) % self.classes
        if self.uneven:  # Half of the mistakes name the largest class, or the next.
            mistaken = np.where(rng.random(count) < 0.5, labels == 0, mistaken)
        predicted = np.where(luck < error[units], mistaken[units], labels[units])
        scored = Scored(_names(self.classes), labels[units], predicted, units=units if self.per_unit > 1 else None)
        return scored, [
            Column(f"a{index}", _names(self.values), of_units[units]) for index, of_units in enumerate(codes)
        ]


WORLDS = [
    World(2, 2, 1, 40),
    World(2, 2, 1, 400),
    World(2, 2, 1, 2000),
    World(2, 2, 1, 20_000),
    World(2, 2, 1, 2000, uneven=True),
    World(2, 2, 1, 20_000, uneven=True),
    World(2, 2, 1, 2000, uneven=True, worst_error=0.45),
    World(2, 2, 1, 2000, per_unit=5),
    World(2, 50, 1, 5000),
    World(2, 5, 10, 5000, per_unit=5, uneven=True),
    World(3, 3, 1, 5000, uneven=True),
    World(2, 4, 1, 20_000, uneven=True),
    World(10, 10, 3, 10_000, per_unit=3),
    World(20, 3, 1, 20_000, uneven=True, worst_error=0.45),
    World(50, 2, 1, 10_000),
    World(200, 2, 1, 20_000),
    World(200, 2, 1, 20_000, uneven=True),
    World(200, 50, 10, 20_000, per_unit=3, uneven=True),
]
# Each class's accuracy with the first value and with the second, and the images in a group.
SHORTCUTS = [
    (((0.95, 0.75), (0.75, 0.95)), 100),
    (((0.95, 0.75), (0.95, 0.95)), 300),
    (((0.95, 0.75), (0.95, 0.95)), 100),
    (((0.95, 0.75), (0.75, 0.95)), 30),
    (((1.0, 0.5), (1.0, 1.0)), 50),
    (((0.95, 0.6), *[(0.95, 0.95)] * 49), 100),
    (((0.9, 0.8), (0.9, 0.8)), 500),
    (((0.9, 0.9), (0.9, 0.9)), 500),
    (((0.9, 0.9), (0.9, 0.9)), 20),
]


def planted(accuracies: np.ndarray, size: int, rng: np.random.Generator) -> tuple[Scored, list[Column]]:
    classes, values = accuracies.shape
    labels, codes = np.divmod(np.arange(accuracies.size).repeat(size), values)
    mistaken = (labels + rng.integers(1, classes, len(labels))) % classes
    predicted = np.where(rng.random(len(labels)) < accuracies[labels, codes], labels, mistaken)
    return Scored(_names(classes), labels, predicted), [Column("a", _names(values), codes)]


def verdict(scored: Scored, columns: list[Column]) -> str:
    return strongest(test.verdict for test in run_tests(scored, columns).values())


def _names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500, help="for each figure; a tenth as many of the largest world")
    draws = parser.parse_args().draws
    rng = np.random.default_rng(0)

    print(f"| classes | values | attributes | images | a unit | accuracy | {' | '.join(LOSSES)} |\n{'|---' * 11}|")
    for world in WORLDS:
        count = draws // 10 if world.classes * world.values * world.attributes > 10_000 else draws
        alarms = [np.mean([verdict(*world.draw(loss, rng)) == "shortcut" for _ in range(count)]) for loss in LOSSES]
        cells = [*(f"{number:,}" for number in dataclasses.astuple(world)[:5])]
        cells.append(f"95% to {1 - world.worst_error:.0%}" if world.uneven else "90%")
        print(f"| {' | '.join([*cells, *(f'{share:.1%}' for share in alarms)])} |", flush=True)

    print(f"\n| classes | the first | the others | images a group | {' | '.join(VERDICTS)} |\n{'|---' * 8}|")
    for accuracies, size in SHORTCUTS:
        counts = collections.Counter(verdict(*planted(np.array(accuracies), size, rng)) for _ in range(draws))
        cells = [str(len(accuracies)), *(f"{first:.0%} to {other:.0%}" for first, other in accuracies[:2]), str(size)]
        print(f"| {' | '.join([*cells, *(f'{counts[name] / draws:.1%}' for name in VERDICTS)])} |", flush=True)


if __name__ == "__main__":
    main()
