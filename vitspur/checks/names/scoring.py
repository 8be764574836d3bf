"""Each question is asked of the first images of the sample. Places are asked of the backgrounds, if those matter."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.words import LEAST_FIT, PLACE, VOCABULARY
from vitspur.checks.background.swaps import Swaps, swap_backgrounds
from vitspur.checks.base import Outcome
from vitspur.checks.context import Context
from vitspur.checks.names import linking
from vitspur.checks.names.linking import Word
from vitspur.data.image_sets import ImageSet
from vitspur.stats.scored import units_of

NEITHER = "anything else"
SYNONYM = 0.1  # the weight in a word's contrast from which another word counts as the same


@dataclasses.dataclass(frozen=True)
class WordScores:
    """Holds how well each of one question's words suits each image."""

    question: str
    words: list[str]
    images: ImageSet
    logits: np.ndarray
    model_logits: np.ndarray  # the classifier's, for the same images
    swaps: Swaps | None  # if the images are the first of its backgrounds

    def word(self, index: int) -> str:
        return self.words[index] if index < len(self.words) else NEITHER

    def suits(self, index: int) -> np.ndarray:
        """Returns the images that the word describes. Some word always wins, so it must fit well too."""
        return np.asarray((self.logits.argmax(axis=1) == index) & (self.logits[:, index] >= LEAST_FIT))

    def of_classes(self) -> list[Word]:
        units = units_of(self.images.records)
        labels = self.images.labels
        return linking.linked_words(self.logits, len(self.words), labels, self.model_logits, units, self._least_lead)

    def best_words(self) -> np.ndarray:
        """Returns each image's best word. A class's word stands for the few that go with that class as it does."""
        stands_for = np.arange(self.logits.shape[1])
        words = self.of_classes()
        for word in reversed(words):
            stands_for[word.contrast > SYNONYM] = word.index
        for word in words:
            stands_for[word.index] = word.index
        return np.asarray(stands_for[self.logits.argmax(axis=1)])

    def of_slice(self, label: int, inside: Mapping[str, bool]) -> list[Word]:
        """Returns the word that goes with those images of a class that are `inside` a slice, by id, if one does."""
        records = self.images.records
        rows = [row for row, record in enumerate(records) if record.label == label and record.id in inside]
        sides = np.array([inside[records[row].id] for row in rows], int)
        if len(set(sides)) < 2:
            return []
        no_scores = np.zeros((len(rows), 2))
        words = linking.linked_words(self.logits[rows], len(self.words), sides, no_scores, None, self._least_lead)
        return [word for word in words if word.label == 1]

    @property
    def _least_lead(self) -> float:
        return linking.LEAST_LEAD if self.swaps else linking.LEAST_LEAD_WITH_OBJECT


def score_words(context: Context) -> list[WordScores] | Outcome:
    """Returns the scores for each question, or else the outcome that says why there are none."""
    swaps = context.once(swap_backgrounds)
    proven = swaps if isinstance(swaps, Swaps) and swaps.verdict == "shortcut" else None
    scorer = context.annotators.words
    scored = []
    for question in VOCABULARY:
        images, model_logits = context.sample(context.num_named)
        tested_by = proven if question == PLACE else None
        if tested_by:
            rows = list(range(tested_by.masked.count_among_first(context.num_named) or 1))
            images = tested_by.backgrounds.images.subset(rows)
            model_logits = tested_by.backgrounds.logits[rows]
        try:
            logits = scorer.logits(images, question)
        except UnavailableError as error:
            return Outcome.failed(str(error))
        scored.append(WordScores(question, scorer.words(question), images, logits, model_logits, tested_by))
    return scored
