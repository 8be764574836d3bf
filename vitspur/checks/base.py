"""A check asks one question of a classifier. It owns its inputs, its test, its record and its sentences."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from matplotlib.figure import Figure

from vitspur.checks.context import LEAST_TO_EDIT, Context, make_annotators
from vitspur.checks.findings import Finding
from vitspur.classifiers.base import Ability
from vitspur.config import ANALYSES
from vitspur.display.gallery import Gallery
from vitspur.display.sections import Section
from vitspur.display.tables import in_points
from vitspur.stats.verdicts import FLAGGED

Results = Mapping[str, Any]  # the content of `results.json`
# A check has `failed` if it should have run and could not. It is `skipped` if it does not apply, or was not asked for.
Status = Literal["ran", "failed", "skipped"]


@dataclasses.dataclass(frozen=True)
class Outcome:
    record: Mapping[str, Any] | None = None  # for `results.json`, under the check's name
    status: Status = "ran"
    reason: str = ""  # completes "skipped, as ...". A check that was not asked for has none.
    leaves_doubt: bool = False  # whether the model cannot be cleared without the check
    about: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its `method`, for `analyses` in the results
    skipped_parts: Mapping[str, str] = dataclasses.field(default_factory=dict)  # the reason for each
    figures: Mapping[str, Callable[[Results], Figure]] = dataclasses.field(default_factory=dict)
    galleries: Mapping[str, Gallery] = dataclasses.field(default_factory=dict)
    files: Mapping[str, str | bytes] = dataclasses.field(default_factory=dict)  # by their place in the folder
    drafts: Mapping[str, str] = dataclasses.field(default_factory=dict)  # files to correct, which are never replaced
    # How much of a cue each of `context.examined()` has, by the cue's name and class. NaN where that is not known.
    presence: Mapping[tuple[str, str], np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def skipped(cls, reason: str, leaves_doubt: bool = False) -> Self:
        return cls(status="skipped", reason=reason, leaves_doubt=leaves_doubt)

    @classmethod
    def failed(cls, reason: str) -> Self:
        return cls(status="failed", reason=reason, leaves_doubt=True)


class NoEvidenceError(Exception):
    """A check has nothing for a repair to go on. The message completes "skipped, as ..."."""


class Check(abc.ABC):
    """A check has no state. Its findings and sections come from its record alone, so stored results give them too."""

    name: str
    title: str
    question = ""  # that it answers, in plain words
    needs: Ability | None = None
    pictures: Sequence[str] = ()  # the names of all the figures and galleries that it may make
    parts: ClassVar[Mapping[str, str]] = {}  # the titles of what it may skip by itself, by name
    most_tests = 0  # paired tests that it may make. Every verdict allows for those of all the checks.
    can_clear = False  # whether its `none_found` clears a model for which there is no attribute
    stand_in = ""  # a check that makes up for this one, where this one does not apply
    rests_on = ""  # a check without which its results say less

    @abc.abstractmethod
    def run(self, context: Context) -> Outcome: ...

    def findings(self, results: Results) -> list[Finding]:
        return []

    def sections(self, results: Results) -> list[Section]:
        """Returns its part of the report."""
        sentences = [finding.sentence for finding in self.findings(results)]
        return [Section(self.title, sentences, self.pictures, headline=True)]

    def reach(self, results: Results) -> str:
        """Returns how large an effect could have escaped it."""
        cleared = [finding for finding in self.findings(results) if finding.verdict not in FLAGGED]
        limits = [finding.interval[1] for finding in cleared if finding.interval and not finding.describes]
        if not limits:
            return ""
        return f"Where it showed no shortcut, the effect is {in_points(max(limits))} points at most (95% interval)."

    def is_asked_for(self, context: Context) -> bool:
        return True

    def reason_to_skip(self, context: Context) -> str | None:
        return None if "test" in context.settings.splits else "it uses the test split, which is not in eval.splits"

    def read_inputs(self, context: Context) -> None:  # noqa: B027
        """Reads and checks its inputs before any training. Files that the user names are checked in any case."""

    def describe_inputs(self, context: Context) -> list[str]:
        """Returns lines on what it has read, for `vitspur prepare`."""
        return []

    def announce(self, context: Context) -> None:  # noqa: B027
        """Tells the classifier what it will ask for beside logits, so that one pass serves every check."""

    def why_not(self, context: Context) -> Outcome | None:
        """Returns the outcome of a check that will not run."""
        if not self.is_asked_for(context):
            return Outcome(status="skipped")
        if self.needs and self.needs in context.lacks:
            return Outcome.skipped(context.lacks[self.needs])
        if self.name in ANALYSES and self.name not in context.settings.analyses:
            return Outcome.skipped("it is not in eval.analyses")
        if reason := self.reason_to_skip(context):
            return Outcome.skipped(reason)
        return None

    def will_run(self, context: Context) -> bool:
        return self.why_not(context) is None

    def entries(self, record: Mapping[str, Any] | None) -> dict[str, Any]:
        """Returns its keys of the results."""
        return {self.name: record}

    def record_in(self, results: Results) -> Any:
        return results.get(self.name)


class EditingCheck(Check):
    """Edits a sample of the images. It runs if `eval.interventions` names it."""

    needs = "other_images"

    def is_asked_for(self, context: Context) -> bool:
        return self.name in context.settings.interventions

    def reason_to_skip(self, context: Context) -> None:
        return None

    def why_not(self, context: Context) -> Outcome | None:
        outcome = super().why_not(context)
        if outcome is None and not context.has_images_to_edit:
            return Outcome.failed(f"there are under {LEAST_TO_EDIT} validation or test images")
        return outcome

    def read_inputs(self, context: Context) -> None:
        if self.will_run(context):
            context.read(make_annotators)
