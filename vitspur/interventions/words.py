"""Each question of the vocabulary is asked of the sample. Places are asked of the backgrounds, where there are any."""

import dataclasses

import numpy as np

from vitspur.analysis import naming
from vitspur.analysis.scored import units_of
from vitspur.annotators.words import PLACE, VOCABULARY, WordScorer
from vitspur.data.image_sets import ImageSet
from vitspur.interventions.background import Swaps
from vitspur.interventions.subject import Subject, labels_of

NEITHER = "anything else"


@dataclasses.dataclass(frozen=True)
class Answers:
    question: str
    words: list[str]
    images: ImageSet  # that were scored
    logits: np.ndarray
    model_logits: np.ndarray
    of_backgrounds: bool

    def word(self, index: int) -> str:
        return self.words[index] if index < len(self.words) else NEITHER

    @property
    def least_lead(self) -> float:
        return naming.LEAST_LEAD if self.of_backgrounds else naming.LEAST_LEAD_WITH_OBJECT

    def of_classes(self) -> list[naming.Word]:
        labels, units = labels_of(self.images), units_of(self.images.records)
        return naming.words(self.logits, len(self.words), labels, self.model_logits, units, self.least_lead)


def ask(subject: Subject, scorer: WordScorer, swaps: Swaps | None) -> list[Answers]:
    answers = []
    for question in VOCABULARY:
        images, logits = subject.sample, subject.logits[subject.rows(subject.size)]
        if swaps and question == PLACE:
            images, logits = swaps.backgrounds, swaps.leanings
        scores, blanked = scorer.logits(images, question), images is not subject.sample
        answers.append(Answers(question, scorer.words(question), images, scores, logits, blanked))
    return answers
