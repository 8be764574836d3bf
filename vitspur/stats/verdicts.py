"""There are five verdicts, and the strongest that any check gives is the model's."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["shortcut", "suspect", "harder", "inconclusive", "none_found"]

VERDICTS: tuple[Verdict, ...] = ("shortcut", "suspect", "harder", "inconclusive", "none_found")
FLAGGED: tuple[Verdict, ...] = ("shortcut", "suspect")  # those that speak against a model
WORDS: dict[Verdict, str] = {
    "shortcut": "Shortcut",
    "suspect": "Suspect",
    "harder": "Harder, but no shortcut found",
    "inconclusive": "Inconclusive",
    "none_found": "No shortcut found",
}


def rank(verdict: Verdict) -> int:
    """Returns 0 for the strongest."""
    return VERDICTS.index(verdict)


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=rank, default="inconclusive")
