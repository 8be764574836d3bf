"""A logistic regression on frozen features shows what a model would learn from the data.

The classes weigh the same, since a head that nearly always names the commonest class could show no shortcut.
"""

import contextlib
import warnings
from typing import cast

import numpy as np
import threadpoolctl
from scipy.special import log_softmax

from vitspur.stats.heads import Head, Standardiser

STRENGTHS = (0.0001, 0.001, 0.01, 0.1, 1.0)  # scikit-learn's C
NEVER = -100.0  # the logit of a class that a fit did not see


def fit(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> Head:
    """Returns the head whose penalty has the least cross-entropy over the folds of these images."""
    losses = np.zeros(len(STRENGTHS))
    weights = 1 / np.bincount(labels)[labels]
    for held_out in (folds == fold for fold in np.unique(folds)):
        for index, head in enumerate(_path(features[~held_out], labels[~held_out], classes, STRENGTHS)):
            logits = log_softmax(head.logits(features[held_out]), axis=1)
            losses[index] -= logits[np.arange(len(logits)), labels[held_out]] @ weights[held_out]
    return _path(features, labels, classes, STRENGTHS[: losses.argmin() + 1])[-1]


def fold_heads(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> dict[int, Head]:
    """Returns, for each fold, a head that was neither fitted nor tuned on it."""
    return {
        fold: fit(features[folds != fold], labels[folds != fold], folds[folds != fold], classes)
        for fold in np.unique(folds).tolist()
    }


def one_thread() -> contextlib.AbstractContextManager[object]:
    """L-BFGS takes turns in NumPy's BLAS and SciPy's, whose idle threads spin: on two cores it is 13 times slower."""
    return cast(contextlib.AbstractContextManager[object], threadpoolctl.threadpool_limits(1))


def _path(
    features: np.ndarray, labels: np.ndarray, classes: int, strengths: tuple[float, ...], balanced: bool = True
) -> list[Head]:
    """Returns a head for each strength. Each fit starts from the one before."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which other audits should not pay.

    seen = np.unique(labels)
    heads = []
    weights = np.zeros((features.shape[1] + 1, classes), np.float32)
    weights[-1] = np.where(np.isin(np.arange(classes), seen), 0, NEVER)
    if len(seen) < 2:
        return [Head(weights[:-1], weights[-1])] * len(strengths)
    standardise = Standardiser.of(features)
    model = LogisticRegression(class_weight="balanced" if balanced else None, max_iter=1000, warm_start=True)
    for strength in strengths:
        # The warning is as in DFR's fit.
        with warnings.catch_warnings(action="ignore", category=FutureWarning), one_thread():
            model.set_params(C=strength).fit(standardise(features), labels)
        fitted = np.vstack([model.coef_.T, model.intercept_])
        weights[:, seen] = fitted * [-0.5, 0.5] if len(seen) == 2 else fitted
        heads.append(standardise.folded(Head(weights[:-1], weights[-1])))
    return heads


def plain(features: np.ndarray, labels: np.ndarray, classes: int) -> Head:
    """Returns an ordinary logistic regression, with no weights for the classes and no tuning."""
    return _path(features, labels, classes, (1.0,), balanced=False)[0]
