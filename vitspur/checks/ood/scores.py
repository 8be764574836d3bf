"""These scores tell test images from images of no class. Every score is higher for the familiar."""

import numpy as np
from scipy.special import logsumexp

KEPT = 0.95
SCORES = ("energy", "max_softmax", "feature_distance")
# k grows with the training images, so that the neighbourhood keeps its size.
IMAGES_PER_NEIGHBOUR = 1000


def energy(logits: np.ndarray) -> np.ndarray:
    return logsumexp(logits.astype(np.float64), axis=-1)


def max_softmax(logits: np.ndarray) -> np.ndarray:
    """Returns the top probability as log-odds, since confident probabilities would round to 1 and tie."""
    ranked = np.sort(logits.astype(np.float64), axis=-1)
    return ranked[:, -1] - logsumexp(ranked[:, :-1], axis=-1)


def neighbours(bank_size: int) -> int:
    return max(1, round(bank_size / IMAGES_PER_NEIGHBOUR))


def feature_distance(features: np.ndarray, bank: np.ndarray) -> np.ndarray:
    """Returns minus the distance to the k-th nearest of the training features in `bank`, all scaled to length 1."""
    # A second to import, which a run without OOD images should not pay.
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    search = NearestNeighbors(n_neighbors=neighbours(len(bank)), algorithm="brute").fit(normalize(bank))
    return -search.kneighbors(normalize(features))[0][:, -1].astype(np.float64)


def detection(familiar: np.ndarray, unfamiliar: np.ndarray) -> dict[str, float]:
    """Returns AUROC and FPR95, with the familiar images as positives, at the highest threshold that keeps 95%."""
    from sklearn.metrics import auc, roc_curve

    truth = np.repeat([1, 0], [len(familiar), len(unfamiliar)])
    false, true, thresholds = roc_curve(truth, np.concatenate([familiar, unfamiliar]), drop_intermediate=False)
    at = np.argmax(true >= KEPT)
    return {"auroc": float(auc(false, true)), "fpr95": float(false[at]), "threshold": float(thresholds[at])}
