"""DFR, ridge regression and AFR fit new heads on a trained network's features. They see no test image."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vitspur.analysis.heads import Head, Sample, Standardiser, selection_score
from vitspur.config import REFIT_METHODS

FOLDS = 5
DFR_STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # liblinear's C
DFR_HALVINGS = 2  # Each is used both ways. On a few hundred images, one half alone picks C mostly by chance.
DFR_FITS = 20
RIDGE_PENALTIES = np.logspace(-3, 2, 11)  # beside the mean squared error
AFR_GAMMAS, AFR_PENALTIES = (1, 2, 4, 7, 10, 14, 20), (0.0, 0.01, 0.1)
AFR_RATE, AFR_STEPS, AFR_CHECK_EVERY = 0.01, 500, 20

Settings = dict[str, float]


class Method(NamedTuple):
    kind: str
    split: str  # that it is fitted on
    by_group: bool  # whether it reads the attribute: of that split, or for AFR of validation


# By `refit.method`.
METHODS = {
    name: Method(name.partition("_")[0], "train" if name.endswith("_train") else "val", "_class" not in name)
    for name in REFIT_METHODS
} | {"afr": Method("afr", "holdout", by_group=True)}


@dataclasses.dataclass(frozen=True)
class Refit:
    head: Head
    settings: Settings
    # For each validation example, the prediction of a head that was neither fitted nor tuned on it.
    held_out: np.ndarray
    # Masks of validation, each with that head.
    folds: Sequence[tuple[np.ndarray, Head]] = ()


def refit(method: Method, sample: Sample, val: Sample, standardise: Standardiser, trained: Head, seed: int) -> Refit:
    """Fits a head by `method` on `sample`, and cross-validates it on `val`."""
    if not method.by_group:
        sample, val = sample.without_attributes(), val.without_attributes()
    folds = val.folds(FOLDS, np.random.default_rng(seed))

    def cross_validated(head: Head, settings: Settings, by_fold: list[tuple[np.ndarray, Head]]) -> Refit:
        held_out = np.zeros(len(val), int)
        for fold, other in by_fold:
            held_out[fold] = other.predict(val.features[fold])
        return Refit(head, settings, held_out, by_fold)

    if method.kind == "afr":
        (head, settings), *others = _best_of(afr_candidates(sample, trained), val, [~fold for fold in folds])
        by_fold = [(fold, other) for fold, (other, _) in zip(folds, others, strict=True)]
        return cross_validated(Head(*(part.astype(np.float32) for part in head)), settings, by_fold)

    def fit(part: Sample) -> tuple[Head, Settings]:
        part = dataclasses.replace(part, features=standardise(part.features))
        head, settings = dfr(part, np.random.default_rng(seed)) if method.kind == "dfr" else ridge(part)
        return standardise.folded(head), settings

    head, settings = fit(sample)
    by_fold = [(fold, fit(val[~fold])[0] if method.split == "val" else head) for fold in folds]
    return cross_validated(head, settings, by_fold)


def dfr(sample: Sample, rng: np.random.Generator) -> tuple[Head, Settings]:
    """Returns the mean of L1 logistic regressions, each on a draw of equal groups (Kirichenko et al. 2023)."""
    halves = [half for _ in range(DFR_HALVINGS) for half in sample.folds(2, rng)]
    trials = [(equal_groups(sample[~half], rng), sample[half]) for half in halves]
    groups = np.concatenate([sample.groups[half] for half in halves])

    def on_the_other_halves(strength: float) -> tuple[float, float]:
        right = [l1_logistic(part, strength).predict(rest.features) == rest.labels for part, rest in trials]
        return selection_score(np.concatenate(right), groups)

    strength = max(DFR_STRENGTHS, key=on_the_other_halves)
    kernels, biases = zip(*(l1_logistic(equal_groups(sample, rng), strength) for _ in range(DFR_FITS)), strict=True)
    return Head(np.mean(kernels, axis=0), np.mean(biases, axis=0)), {"c": strength}


def equal_groups(sample: Sample, rng: np.random.Generator) -> Sample:
    groups = sample.groups
    sizes, order = np.bincount(groups), np.lexsort((rng.random(len(groups)), groups))
    return sample[order[(np.cumsum(sizes) - sizes)[:, None] + np.arange(sizes.min())].ravel()]


def l1_logistic(sample: Sample, strength: float) -> Head:
    """Fits an L1 logistic regression. With three classes or more, it fits each against the rest."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which other runs should not pay.

    def against_the_rest(label: int) -> np.ndarray:
        model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", random_state=0)
        # scikit-learn 1.10 deprecates C and liblinear, but Python 3.11 gets a version without their successors.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model.fit(sample.features, sample.labels == label)
        return np.append(model.coef_, model.intercept_)

    if (classes := sample.labels.max() + 1) == 2:
        weights = np.outer(against_the_rest(1), [-0.5, 0.5])
    else:
        weights = np.column_stack([against_the_rest(label) for label in range(classes)])
    return Head(weights[:-1], weights[-1])


def ridge(sample: Sample) -> tuple[Head, Settings]:
    """Fits least squares on one-hot classes, with equal weight for each group. Leave-one-out picks the penalty."""
    from sklearn.linear_model import RidgeCV

    groups, targets = sample.groups, sample.labels[:, None] == np.arange(sample.labels.max() + 1)
    weights = 1 / np.bincount(groups)[groups]
    model = RidgeCV(RIDGE_PENALTIES * len(sample))
    model.fit(sample.features.astype(np.float64), targets.astype(float), weights / weights.mean())
    # Over the squared error, the outputs are log-odds: exactly so for two Gaussian classes of one covariance.
    error = max(-model.best_score_ * targets.shape[1], 1e-3)
    return Head(model.coef_.T / error, model.intercept_ / error), {"penalty": float(model.alpha_ / len(sample))}


def afr_candidates(holdout: Sample, trained: Head) -> Iterator[tuple[Head, Settings]]:
    for gamma, penalty in itertools.product(AFR_GAMMAS, AFR_PENALTIES):
        for step, head in enumerate(itertools.islice(afr_steps(holdout, trained, gamma, penalty), AFR_STEPS), start=1):
            if step % AFR_CHECK_EVERY == 0:
                yield head, {"gamma": gamma, "penalty": penalty, "steps": step}


def afr_steps(holdout: Sample, trained: Head, gamma: float, penalty: float) -> Iterator[Head]:
    """Yields gradient steps from the trained head, weighing its hardest examples most (Qiu et al. 2023)."""
    inputs = np.pad(holdout.features, ((0, 0), (0, 1)), constant_values=1)
    start = current = np.vstack(trained).astype(inputs.dtype)
    targets = holdout.labels[:, None] == np.arange(start.shape[1])
    weights = np.exp(-gamma * softmax(inputs @ start, axis=1)[targets]) / np.bincount(holdout.labels)[holdout.labels]
    weights = (weights / weights.sum()).astype(inputs.dtype)[:, None]
    while True:
        gradient = inputs.T @ (weights * (softmax(inputs @ current, axis=1) - targets)) + 2 * penalty * (
            current - start
        )
        current = current - AFR_RATE * gradient / max(1.0, float(np.linalg.norm(gradient)))
        yield Head(current[:-1], current[-1])


def _best_of(
    candidates: Iterator[tuple[Head, Settings]], val: Sample, parts: list[np.ndarray]
) -> list[tuple[Head, Settings]]:
    """Returns the first best candidate on all of `val`, and then on each of its `parts`."""
    groups, best = val.groups, dict[int, tuple[tuple[float, float], Head, Settings]]()
    for head, settings in candidates:
        right = head.predict(val.features) == val.labels
        for index, part in enumerate([np.ones(len(val), bool), *parts]):
            score = selection_score(right[part], groups[part])
            if index not in best or score > best[index][0]:
                best[index] = score, head, settings
    return [(head, settings) for _, head, settings in best.values()]
