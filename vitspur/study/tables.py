"""A study's table knows what a printed one needs: which columns name a row, and which figures are the best."""

import dataclasses
from collections.abc import Hashable, Sequence

from vitspur.display.tables import Table

Place = tuple[int, int]  # a row and a column


@dataclasses.dataclass(frozen=True)
class StudyTable(Table):
    naming_columns: int = 1  # the first so many
    best: frozenset[Place] = frozenset()


def as_mean(values: Sequence[float | None], is_share: bool) -> str:
    shown = [f"{100 * value:.1f}" if is_share else f"{value:.3f}" for value in values if value is not None]
    return " ± ".join(shown) or "n/a"


def best_rows(means: Sequence[float | None], contests: Sequence[Hashable], lowest: bool = False) -> list[int]:
    """Returns the rows that lead those of their contest, or equal the leader as printed. A lone row leads nothing."""
    entries: dict[Hashable, dict[int, float]] = {}
    for row, (mean, contest) in enumerate(zip(means, contests, strict=True)):
        if mean is not None:
            entries.setdefault(contest, {})[row] = round(-mean if lowest else mean, 3)
    leaders = []
    for by_row in entries.values():
        top = max(by_row.values())
        leaders += [row for row, mean in by_row.items() if mean == top and len(by_row) > 1]
    return leaders
