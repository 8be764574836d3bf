"""The words that go with a class, or with a slice, are those that win more of its images than of the others."""

import dataclasses

import numpy as np
from scipy.special import log_softmax

from vitspur.stats import screening
from vitspur.stats.scored import margins

# The object leaks into every word's score, so a word needs more than a measured property does.
THRESHOLDS = screening.Thresholds(auroc=0.8, correlation=0.3)
# In the mean probability among a question's words. Some word always wins, and an object draws stray ones.
LEAST_LEAD = 0.04
LEAST_LEAD_WITH_OBJECT = 0.15
WORDS_A_SIDE = 3


@dataclasses.dataclass(frozen=True)
class Word:
    label: int
    index: int
    opposite: int  # the word of the images that lack it
    contrast: np.ndarray  # a weight for each word's logit: the best few of each side
    auroc: float
    with_class: bool  # whether it is correlated with the class, and not only with the model's scores
    strength: float


def linked_words(
    logits: np.ndarray,
    num_words: int,
    labels: np.ndarray,
    model_logits: np.ndarray,
    units: np.ndarray | None,
    least_lead: float,
) -> list[Word]:
    """Returns the best word of each class that has one, the strongest first. Further columns are no words."""
    scores = log_softmax(logits, axis=1)
    probabilities = np.exp(scores)
    links = screening.links(scores, labels, model_logits, units, THRESHOLDS)
    margin_ranks = screening.within_classes(margins(model_logits), labels)

    def best_word(label: int, with_class: bool) -> Word | None:
        inside = labels == label if with_class else margin_ranks[:, label] > 0
        if inside.all() or not inside.any():
            return None
        lead = probabilities[inside].mean(axis=0) - probabilities[~inside].mean(axis=0)
        is_linked = (links.with_class if with_class else links.with_scores)[:num_words, label] > 0
        eligible = np.where(is_linked, lead[:num_words], 0)
        if eligible.max() < least_lead:
            return None
        best = int(eligible.argmax())
        auroc = float(links.auroc[best, label])
        strength = float(links.strength[best, label])
        return Word(label, best, int(lead.argsort()[0]), _contrast(lead), auroc, with_class, strength)

    words = [best_word(label, True) or best_word(label, False) for label in np.unique(labels).tolist()]
    return sorted(filter(None, words), key=lambda word: -word.strength)


def _contrast(lead: np.ndarray) -> np.ndarray:
    """Returns weights that add up to 1 over the words that lead most, and to -1 over those that trail most."""
    contrast = np.zeros(len(lead))
    order = lead.argsort()
    for words, sign in ((order[::-1][:WORDS_A_SIDE], 1), (order[:WORDS_A_SIDE], -1)):
        weights = (sign * lead[words]).clip(1e-9)
        contrast[words] = sign * weights / weights.sum()
    return contrast
