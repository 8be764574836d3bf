"""Overlap weights (Li, Morgan and Zaslavsky 2018) balance many cues at once, where crossed groups would be empty."""

from typing import NamedTuple

import numpy as np

from vitspur.stats.cross_validation import one_thread
from vitspur.stats.heads import Standardiser

MOST_WEIGHT = 50.0  # times its class's mean, so that one wrong label cannot decide a fit


class Overlap(NamedTuple):
    weights: np.ndarray  # They average 1, and add up to the same in every class.
    is_against: np.ndarray  # whether an image's cues speak for other classes more than for its own


def overlap(cues: np.ndarray, labels: np.ndarray) -> Overlap:
    """Fits the class from the (images, cues) alone. Under the weights, the cues no longer tell the class.

    With two classes an image weighs one less the probability of its own. With more, it weighs the probability that two
    draws of a class differ over that of its own, which is the same rule.
    """
    from sklearn.linear_model import LogisticRegression  # A second to import, which other runs should not pay.

    labels = np.unique(labels, return_inverse=True)[1]
    own_class = np.arange(len(labels)), labels
    sizes = np.bincount(labels)
    standardised = Standardiser.of(cues)(cues)
    with one_thread():
        model = LogisticRegression(max_iter=1000).fit(standardised, labels)
    probabilities = model.predict_proba(standardised).clip(1e-9)
    weights = (1 - (probabilities**2).sum(axis=1)).clip(1e-9) / probabilities[own_class]
    weights = np.minimum(weights, MOST_WEIGHT * (np.bincount(labels, weights) / sizes)[labels])
    weights /= np.bincount(labels, weights)[labels]
    likelihoods = probabilities / sizes
    return Overlap(weights / weights.mean(), likelihoods[own_class] < likelihoods.mean(axis=1))
