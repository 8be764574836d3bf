"""The words that go with a class, or with a slice, are those that win more of its images than of the others."""

import dataclasses

import numpy as np
from scipy.special import log_softmax

from vitspur.analysis import screening, slices

# The object leaks into every word's score, so a word needs more than a measured property does.
LEAST_LINKS = 0.8, 0.3
# In the mean probability among a question's words. Some word always wins, and an object draws stray ones.
LEAST_LEAD, LEAST_LEAD_WITH_OBJECT = 0.04, 0.15
WORDS_A_SIDE = 3


@dataclasses.dataclass(frozen=True)
class Word:
    label: int
    index: int
    opposite: int  # the word of the images that lack it
    contrast: np.ndarray  # a weight for each word's logit: the best few of each side
    auroc: float
    correlation: float
    offered: bool
    strength: float


def words(
    logits: np.ndarray,
    count: int,
    labels: np.ndarray,
    model_logits: np.ndarray,
    units: np.ndarray | None,
    least_lead: float,
) -> list[Word]:
    """Returns the best word of each class that has one, the strongest first. Only `count` columns are words."""
    scores, found = log_softmax(logits, axis=1), []
    links = screening.links(scores, labels, model_logits, units, LEAST_LINKS)
    margins = screening.within_classes(slices.margins(model_logits), labels)
    for label in np.unique(labels).tolist():
        sides = [(links.offered, labels == label), (links.followed, margins[:, label] > 0)]
        for linked, inside in (side for side in sides if side[1].any() and not side[1].all()):
            lead = np.exp(scores[inside]).mean(axis=0) - np.exp(scores[~inside]).mean(axis=0)
            eligible = np.where(linked[:count, label] > 0, lead[:count], 0)
            if eligible.max() < least_lead:
                continue
            best, order, contrast = int(eligible.argmax()), lead.argsort(), np.zeros(len(lead))
            for side, sign in ((order[::-1], 1), (order, -1)):
                top = side[:WORDS_A_SIDE]
                contrast[top] = sign * (sign * lead[top]).clip(1e-9) / (sign * lead[top]).clip(1e-9).sum()
            figures = float(links.auroc[best, label]), float(links.correlation[best, label])
            strength = float(links.strength[best, label])
            found.append(Word(label, best, int(order[0]), contrast, *figures, linked is links.offered, strength))
            break
    return sorted(found, key=lambda word: -word.strength)


def sides(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns which values belong to the higher of two Gaussians, and how many deviations lie between the two."""
    from sklearn.mixture import GaussianMixture  # A second to import, which other runs should not pay.

    if len(np.unique(values)) < 3:
        return values > values.min(), 0.0
    mixture = GaussianMixture(2, covariance_type="tied", random_state=0).fit(values[:, None])
    distance = np.ptp(mixture.means_) / np.sqrt(mixture.covariances_.item())
    return mixture.predict(values[:, None]) == mixture.means_.argmax(), float(distance)
