"""An investigation makes each intervention once, when the report or a repair first asks for it."""

import dataclasses
import functools

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.objects import Masked, ObjectFinder
from vitspur.annotators.words import WordScorer
from vitspur.interventions import background, properties, words
from vitspur.interventions.subject import Subject
from vitspur.progress import Progress


@dataclasses.dataclass(frozen=True)
class Annotators:
    objects: ObjectFinder
    words: WordScorer
    progress: Progress


class Investigation:
    """A part that cannot be had is None, and `skipped` then says why."""

    def __init__(self, subject: Subject, annotators: Annotators) -> None:
        self.subject, self.annotators = subject, annotators
        self.skipped: dict[str, str] = {}
        self.failed: set[str] = set()  # those of the skipped that apply to this data

    @functools.cached_property
    def masked(self) -> Masked | None:
        try:
            return self.annotators.objects.masked(self.subject.sample)
        except UnavailableError as error:
            self.skipped["background"] = str(error)
            self.failed.add("background")
            return None

    @functools.cached_property
    def swaps(self) -> background.Swaps | None:
        if not self.masked:
            return None
        if not (swaps := background.swap(self.subject, self.masked) if self.masked.rows else None):
            self.skipped["background"] = self.masked.failure or "too few images of two classes have a mask"
            if not self.masked.finds_no_objects:
                self.failed.add("background")
        return swaps

    @functools.cached_property
    def cues(self) -> list[properties.Cue]:
        return properties.examine(self.subject, self.annotators.progress)

    @functools.cached_property
    def answers(self) -> list[words.Answers] | None:
        try:
            return words.ask(self.subject, self.annotators.words, self.swaps)
        except UnavailableError as error:
            self.skipped["names"] = str(error)
            self.failed.add("names")
            return None
