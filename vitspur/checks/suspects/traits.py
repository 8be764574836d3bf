"""A trait divides the images in two. It comes from a word, or from a concept that cannot be moved."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logsumexp

from vitspur.annotators.words import VOCABULARY, is_a_class, without_article
from vitspur.checks.concepts.candidates import Candidate
from vitspur.checks.concepts.discovery import PRESENT
from vitspur.checks.concepts.halves import Described
from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition, KnownCue
from vitspur.checks.estimates import Estimator
from vitspur.checks.findings import Where
from vitspur.checks.names.scoring import WordScores
from vitspur.stats.screening import two_sides

LEAST_SUITED = 0.08  # of the named images, for a word to be tried
LEAST_CARRIED = 0.6  # the correlation of a word's score with its estimate from the tokens
CLEAR_SIDES = 3.0  # deviations apart


@dataclasses.dataclass(frozen=True)
class Trait:
    word: str  # empty for a concept
    where: Where
    presence: Callable[[Described], np.ndarray]
    cut: float  # of the presence
    is_of_people: bool = False
    concept: Candidate | None = None
    known: KnownCue | None = None

    def has(self, described: Described) -> np.ndarray:
        return self.presence(described) > self.cut


def of_concepts(candidates: Sequence[Candidate]) -> list[Trait]:
    fixed = [candidate for candidate in candidates if not candidate.can_be_moved]
    return [
        Trait("", concept.where, concept.presence, PRESENT, concept=concept, known=concept.known) for concept in fixed
    ]


def of_words(context: Context, questions: Sequence[WordScores], examined: Described) -> list[Trait]:
    """SigLIP has seen the first examined images. Each word that suits some of them is carried to all the others."""
    summaries = functools.cache(lambda described: described.patches.summaries())

    def estimate(estimator: Estimator, described: Described) -> np.ndarray:
        return estimator(summaries(described))[:, 0]

    traits = []
    for scores in questions:
        asked = VOCABULARY[scores.question]
        for index, word in enumerate(scores.words):
            share = scores.suits(index).mean()
            is_own = word in context.annotators.words.own_words
            known = context.known(Definition("word", without_article(word)))
            if asked["where"] == "off_object" or not (known or LEAST_SUITED <= share <= 1 - LEAST_SUITED):
                continue
            if is_a_class(word, context.classes) and not is_own:
                continue
            lead = scores.logits[:, index] - logsumexp(np.delete(scores.logits, index, axis=1), axis=1)
            estimator = Estimator(summaries(examined)[: len(lead)], lead[:, None])
            if np.corrcoef(lead, estimator.left_out[:, 0])[0, 1] >= LEAST_CARRIED:
                presence = functools.partial(estimate, estimator)
                cut = _cut(presence(examined), np.mean(scores.logits.argmax(axis=1) == index))
                is_of_people = asked.get("people", False) and not is_own
                traits.append(Trait(word, asked["where"], presence, cut, is_of_people, known=known))
    return traits


def _cut(presence: np.ndarray, share: float) -> float:
    """Cuts at the gap if there is one, as several words may share what lies beyond it. Else at the word's own share."""
    is_high, separation = two_sides(presence)
    if separation >= CLEAR_SIDES and not is_high.all():
        return float(presence[~is_high].max())
    return float(np.quantile(presence, 1 - share))
