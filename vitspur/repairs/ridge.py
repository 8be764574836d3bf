"""Ridge regression fits least squares on one-hot classes, with equal weight for each group."""

import numpy as np

from vitspur.stats.heads import Head, Sample

PENALTIES = np.logspace(-3, 2, 11)  # beside the mean squared error


def fit(sample: Sample, seed: int = 0) -> tuple[Head, dict[str, float]]:
    """Leave-one-out picks the penalty, so the seed has no say."""
    from sklearn.linear_model import RidgeCV

    groups = sample.groups
    targets = sample.labels[:, None] == np.arange(sample.labels.max() + 1)
    weights = 1 / np.bincount(groups)[groups]
    model = RidgeCV(PENALTIES * len(sample))
    model.fit(sample.features.astype(np.float64), targets.astype(float), weights / weights.mean())
    # Over the squared error, the outputs are log-odds: exactly so for two Gaussian classes of one covariance.
    error = max(-model.best_score_ * targets.shape[1], 1e-3)
    return Head(model.coef_.T / error, model.intercept_ / error), {"penalty": float(model.alpha_ / len(sample))}
