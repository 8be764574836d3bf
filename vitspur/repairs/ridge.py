"""Ridge regression fits least squares on one-hot classes, with equal weight for each group."""

import numpy as np

from vitspur.stats.heads import Head, Sample

PENALTIES = np.logspace(-3, 2, 11)  # beside the mean squared error

Settings = dict[str, float]


def fit(sample: Sample, seed: int = 0) -> tuple[Head, Settings]:
    """Leave-one-out picks the penalty, so the seed has no say."""
    groups = sample.groups
    targets = sample.labels[:, None] == np.arange(sample.labels.max() + 1)
    return weighted(sample.features, targets, 1 / np.bincount(groups)[groups])


def weighted(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, settings: Settings | None = None
) -> tuple[Head, Settings]:
    """With the `settings` of an earlier fit it takes a fraction of the time."""
    from sklearn.linear_model import Ridge, RidgeCV

    count = len(features)
    model = Ridge(settings["penalty"] * count) if settings else RidgeCV(PENALTIES * count)
    model.fit(features.astype(np.float64), targets.astype(float), weights / weights.mean())
    if not settings:
        settings = {
            "penalty": float(model.alpha_ / count),
            "error": max(float(-model.best_score_ * targets.shape[1]), 1e-3),
        }
    # Over the squared error, the outputs are log-odds: exactly so for two Gaussian classes of one covariance.
    return Head(model.coef_.T / settings["error"], model.intercept_ / settings["error"]), settings
