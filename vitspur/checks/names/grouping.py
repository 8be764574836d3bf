"""A repair weighs the groups into which a word divides each class."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.checks.base import NoEvidenceError, Outcome
from vitspur.checks.context import Context
from vitspur.checks.names.linking import Word
from vitspur.checks.names.scoring import score_words
from vitspur.data.image_sets import ImageSet
from vitspur.stats.screening import two_sides

# Between the two sides of a word, in deviations. A word that only describes the objects has no gap between its sides.
LEAST_SEPARATION = 3.0
NO_GROUP = -1


@dataclasses.dataclass(frozen=True)
class Grouping:
    names: Sequence[str]
    codes: np.ndarray  # for each image, a place in `names` or `NO_GROUP`


def groups_by_words(context: Context, images: ImageSet) -> Grouping:
    """Returns the groups of the question whose word divides the images most cleanly."""
    questions = context.once(score_words)
    if isinstance(questions, Outcome):
        raise NoEvidenceError(questions.reason)
    candidates = []
    for scores in questions:
        words = [word for word in scores.of_classes() if word.with_class]
        if not words or _separation(scores.logits, words[0]) < LEAST_SEPARATION:
            continue
        try:
            logits = context.annotators.words.logits(images, scores.question)
        except UnavailableError as error:  # The sample's scores came from the cache.
            raise NoEvidenceError(str(error)) from None
        candidates.append((_separation(logits, words[0]), _grouping(logits, images.labels, words, scores.words)))
    if not candidates:
        raise NoEvidenceError("no word both goes with a class and divides the images cleanly")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _separation(logits: np.ndarray, word: Word) -> float:
    return two_sides(logits @ word.contrast)[1]


def _grouping(logits: np.ndarray, labels: np.ndarray, words: Sequence[Word], spellings: Sequence[str]) -> Grouping:
    """The strongest word, which is the first, serves the classes that have none of their own."""
    by_class = {word.label: word for word in words}
    numbers: dict[str, int] = {}
    codes = np.full(len(labels), NO_GROUP)
    for label in np.unique(labels).tolist():
        word = by_class.get(label, words[0])
        without = numbers.setdefault(f"not {spellings[word.index]}", len(numbers))
        with_it = numbers.setdefault(spellings[word.index], len(numbers))
        has_word, _ = two_sides(logits @ word.contrast)
        codes[labels == label] = np.where(has_word[labels == label], with_it, without)
    return Grouping(list(numbers), codes)
