"""A finding says what one cue does to a model. The verdict, the terminal and the page all read findings."""

import dataclasses
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Literal, NamedTuple

from vitspur.checks.definitions import Decision, Definition
from vitspur.stats.verdicts import Verdict

Where = Literal["off_object", "on_object", "whole_image"]
# An edit shows that the cue moves the answers. Groups show only that it goes with them.
Evidence = Literal["edit", "groups"]


class Bar(NamedTuple):
    label: str
    share: float
    is_worse: bool


class Association(NamedTuple):
    """Says how the cue goes with its class in the data, whatever the model makes of it."""

    is_clear: bool
    auroc: float
    strength: float  # from 0 to 1: with the class or with the model's scores, whichever is stronger


@dataclasses.dataclass(frozen=True)
class Finding:
    cue: str
    verdict: Verdict
    sentence: str
    class_name: str | None = None
    where: Where | None = None
    evidence: Evidence = "edit"
    effect: float | None = None  # the accuracy that it costs, as the sentence gives it
    interval: Sequence[float] | None = None
    mean_effect: float = 0.0  # over all the classes. Of findings with one verdict, the largest leads.
    association: Association | None = None
    is_model_labelled: bool = False
    describes: str = ""  # another finding's cue, to which this one only gives a name
    bars: Mapping[str, Sequence[Bar]] = dataclasses.field(default_factory=dict)  # by what they measure
    examples: str = ""  # the name of a gallery
    advice: Sequence[str] = ()  # what to do next, in place of the usual steps for its verdict
    is_a_cue: bool = True  # or else it speaks for a whole check
    definition: Definition | None = None  # by which a review and a repair know the cue
    # A review fills in these: what a person decided, and the verdict and the name that the check had given.
    decision: Decision | None = None
    measured: Verdict | None = None
    found_as: str = ""


def bars(shares: Mapping[str, float]) -> list[Bar]:
    """Returns a bar for each accuracy, by its label."""
    best = max(shares.values())
    return [Bar(label, share, share < best) for label, share in shares.items()]


def unused_name(word: str, taken: Container[str]) -> str:
    """Numbers a word that another cue has already."""
    numbered = (f"{word} {number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([word], numbered) if name not in taken)


def in_a_sentence(name: str, is_named: bool) -> str:
    """Quotes a cue's name, unless it only stands in for one."""
    return f"“{name}”" if is_named else f"the {name}"
