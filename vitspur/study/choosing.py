"""A sweep's trials choose each row's settings on validation."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from vitspur.study import labels
from vitspur.study.running import State, StudyFolder
from vitspur.study.spec import CRITERIA, Keys, Run, Settings, Sweep
from vitspur.study.tables import StudyTable, as_mean

HEADINGS = {"worst_group": "val worst group", "group_mean": "val group mean", "average": "val average"}


@dataclasses.dataclass(frozen=True)
class Candidate:
    settings: Settings
    state: State  # FINISHED or DIVERGED once all its trials have ended
    figures: dict[str, float]  # on validation, by criterion: means over the trials, if it is FINISHED


@dataclasses.dataclass(frozen=True)
class Choice:
    keys: Settings  # of the row
    candidates: Sequence[Candidate]
    winner: Candidate | None  # None until every candidate has ended, or if all diverged

    @property
    def grid(self) -> dict[str, list[Any]]:
        keys = self.candidates[0].settings
        return {key: list(dict.fromkeys(each.settings[key] for each in self.candidates)) for key in keys}

    @property
    def all_diverged(self) -> bool:
        return all(each.state == State.DIVERGED for each in self.candidates)


def choose(sweep: Sweep | None, trials: Sequence[Run], folder: StudyFolder) -> dict[Keys, Choice]:
    if not sweep:
        return {}
    rows: dict[Keys, dict[Keys, list[Run]]] = {}
    for trial in trials:
        rows.setdefault(trial.row, {}).setdefault(tuple(trial.swept.items()), []).append(trial)
    choices = {}
    for row, by_settings in rows.items():
        candidates = [_candidate(seeds, folder) for seeds in by_settings.values()]
        winner = None
        if all(each.state in (State.FINISHED, State.DIVERGED) for each in candidates):
            finished = [each for each in candidates if each.figures]
            winner = max(finished, key=lambda each: [each.figures[name] for name in _order(sweep)], default=None)
        choices[row] = Choice(dict(row), candidates, winner)
    return choices


def winners(choices: dict[Keys, Choice]) -> dict[Keys, Settings]:
    return {row: choice.winner.settings for row, choice in choices.items() if choice.winner}


def _order(sweep: Sweep) -> list[str]:
    """Returns the criterion, and the one that breaks its ties."""
    return [sweep.by, "worst_group" if sweep.by == "group_mean" else "group_mean"]


def _candidate(trials: Sequence[Run], folder: StudyFolder) -> Candidate:
    states = {folder.state(trial)[0] for trial in trials}
    settings = trials[0].swept
    if states == {State.FINISHED}:
        scored = [folder.run(trial).finished()[1]["splits"]["val"] for trial in trials]
        return Candidate(
            settings, State.FINISHED, {name: statistics.fmean(each[name] for each in scored) for name in CRITERIA}
        )
    state = next((state for state in (State.DIVERGED, State.FAILED) if state in states), State.BEGUN)
    return Candidate(settings, State.NEW if states == {State.NEW} else state, {})


def notes(sweep: Sweep, choices: Sequence[Choice]) -> list[str]:
    """Returns the rule and the grids, and which winners lie at an end of theirs."""
    criterion, tie_breaker = (CRITERIA[name] for name in _order(sweep))
    seeds = f"seed{'s' if sweep.seeds[1:] else ''} {', '.join(map(str, sweep.seeds))}"
    sentences = [
        f"Each row's settings had the highest {criterion} on validation with {seeds}, which no test figure uses. "
        f"Ties go to the {tie_breaker}, then to the first listed."
    ]
    names = labels.of_rows([choice.keys for choice in choices])
    by_grid: dict[str, list[str]] = {}
    at_an_end = []
    for name, choice in zip(names, choices, strict=True):
        grid = "; ".join(
            f"{labels.of_key(key)} {', '.join(map(labels.of_value, values))}" for key, values in choice.grid.items()
        )
        by_grid.setdefault(grid, []).append(name)
        if _is_at_an_end(choice):
            at_an_end.append(name)
    for grid, rows in by_grid.items():
        sentences.append(f"Grid{' for ' + labels.listed(rows) if len(by_grid) > 1 else ''}: {grid}.")
    if at_an_end:
        sentences.append(
            f"For {labels.listed(at_an_end)}, the choice is at an end of the grid, so a better may lie beyond."
        )
    return sentences


def _is_at_an_end(choice: Choice) -> bool:
    if not choice.winner:
        return False
    ranges = {key: values for key, values in choice.grid.items() if values[1:] and type(values[0]) in (int, float)}
    return any(choice.winner.settings[key] in (min(values), max(values)) for key, values in ranges.items())


def table(sweep: Sweep, choices: Sequence[Choice]) -> tuple[StudyTable, list[dict[str, Any]]]:
    """Returns every candidate's figures on validation, as text and as numbers."""
    swept = list(dict.fromkeys(key for choice in choices for key in choice.grid))
    criteria = list(dict.fromkeys([sweep.by, *CRITERIA]))
    header = [*map(labels.heading, choices[0].keys), *map(labels.of_key, swept)]
    rows: list[Sequence[str]] = []
    records = []
    best = set()
    for choice in choices:
        for candidate in choice.candidates:
            is_chosen = candidate is choice.winner
            figures = {f"val_{name}": candidate.figures.get(name) for name in criteria}
            outcome = "chosen" if is_chosen else "" if candidate.figures else str(candidate.state)
            if is_chosen:
                best.add((len(rows), len(header)))
            which = [*choice.keys.values(), *(candidate.settings.get(key, "") for key in swept)]
            rows.append(
                [
                    *map(labels.of_value, which),
                    *(as_mean([value], is_share=True) for value in figures.values()),
                    outcome,
                ]
            )
            records.append(
                {**choice.keys, **candidate.settings, **figures, "state": candidate.state, "chosen": is_chosen}
            )
    remarks = ["In percent. Having been chosen there, a winner's figure is a little high.", *notes(sweep, choices)]
    headings = [*header, *(HEADINGS[name] for name in criteria), "outcome"]
    return StudyTable("The sweep, on validation", headings, rows, [], remarks, len(header), frozenset(best)), records
