"""DFR (Kirichenko et al. 2023) averages L1 logistic regressions, each fitted on a draw of equal groups."""

import warnings

import numpy as np

from vitspur.repairs.base import Settings
from vitspur.stats.heads import Head, Sample, selection_score

STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # liblinear's C
HALVINGS = 2  # Each is used both ways. On a few hundred images, one half alone picks C mostly by chance.
FITS = 20


def fit(sample: Sample, seed: int) -> tuple[Head, Settings]:
    rng = np.random.default_rng(seed)
    halves = [half for _ in range(HALVINGS) for half in sample.folds(2, rng)]
    trials = [(equal_groups(sample[~half], rng), sample[half]) for half in halves]
    groups = np.concatenate([sample.groups[half] for half in halves])

    def on_the_other_halves(strength: float) -> tuple[float, float]:
        right = [l1_logistic(part, strength).predict(rest.features) == rest.labels for part, rest in trials]
        return selection_score(np.concatenate(right), groups)

    strength = max(STRENGTHS, key=on_the_other_halves)
    kernels, biases = zip(*(l1_logistic(equal_groups(sample, rng), strength) for _ in range(FITS)), strict=True)
    return Head(np.mean(kernels, axis=0), np.mean(biases, axis=0)), {"c": strength}


def equal_groups(sample: Sample, rng: np.random.Generator) -> Sample:
    """Returns as many random examples of each group as the smallest has."""
    groups = sample.groups
    sizes = np.bincount(groups)
    shuffled_by_group = np.lexsort((rng.random(len(groups)), groups))
    starts = np.cumsum(sizes) - sizes
    return sample[shuffled_by_group[starts[:, None] + np.arange(sizes.min())].ravel()]


def l1_logistic(sample: Sample, strength: float) -> Head:
    """Fits an L1 logistic regression. With three classes or more, it fits each against the rest."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which other runs should not pay.

    def against_the_rest(label: int) -> np.ndarray:
        model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", random_state=0)
        # scikit-learn 1.10 deprecates C and liblinear, but Python 3.11 gets a version without their successors.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model.fit(sample.features, sample.labels == label)
        return np.append(model.coef_, model.intercept_)

    classes = sample.labels.max() + 1
    if classes == 2:
        weights = np.outer(against_the_rest(1), [-0.5, 0.5])
    else:
        weights = np.column_stack([against_the_rest(label) for label in range(classes)])
    return Head(weights[:-1], weights[-1])
