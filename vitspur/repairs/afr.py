"""AFR (Qiu et al. 2023) goes on training the head on withheld images, of which the hardest weigh most."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from vitspur.repairs import one_split
from vitspur.repairs.base import Fitted, Repair, RepairInputs, Settings
from vitspur.stats.heads import Head, Sample, selection_score

GAMMAS = (1, 2, 4, 7, 10, 14, 20)
PENALTIES = (0.0, 0.01, 0.1)
RATE = 0.01
STEPS = 500
CHECK_EVERY = 20

Candidate = tuple[Head, Settings]


class Afr(Repair):
    name = "afr"
    splits = ("val", "holdout")

    def fit(self, inputs: RepairInputs) -> Fitted:
        val = inputs.features("val")
        folds = val.folds(one_split.FOLDS, np.random.default_rng(inputs.seed))
        parts = [np.ones(len(val), bool), *(~fold for fold in folds)]
        (head, settings), *others = _best_on_each(_candidates(inputs.features("holdout"), inputs.trained), val, parts)
        fold_heads = [(fold, other) for fold, (other, _) in zip(folds, others, strict=True)]
        head = Head(head.kernel.astype(np.float32), head.bias.astype(np.float32))
        worst = "group" if inputs.given else "class"
        how = f"AFR, fitted on the withheld training images, and tuned on validation's worst {worst}."
        attribute_from = ["val"] if inputs.given else []
        return one_split.cross_validated(inputs, head, settings, fold_heads, how, "holdout", attribute_from)


def steps(holdout: Sample, trained: Head, gamma: float, penalty: float) -> Iterator[Head]:
    """Yields the head after each gradient step from the trained one."""
    inputs = np.pad(holdout.features, ((0, 0), (0, 1)), constant_values=1)  # The last column is for the bias.
    start = np.vstack(trained).astype(inputs.dtype)
    targets = holdout.labels[:, None] == np.arange(start.shape[1])
    weights = np.exp(-gamma * softmax(inputs @ start, axis=1)[targets]) / np.bincount(holdout.labels)[holdout.labels]
    weights = (weights / weights.sum()).astype(inputs.dtype)[:, None]
    current = start
    while True:
        errors = softmax(inputs @ current, axis=1) - targets
        gradient = inputs.T @ (weights * errors) + 2 * penalty * (current - start)
        current = current - RATE * gradient / max(1.0, float(np.linalg.norm(gradient)))
        yield Head(current[:-1], current[-1])


def _candidates(holdout: Sample, trained: Head) -> Iterator[Candidate]:
    for gamma, penalty in itertools.product(GAMMAS, PENALTIES):
        for step, head in enumerate(itertools.islice(steps(holdout, trained, gamma, penalty), STEPS), start=1):
            if step % CHECK_EVERY == 0:
                yield head, {"gamma": gamma, "penalty": penalty, "steps": step}


def _best_on_each(candidates: Iterator[Candidate], val: Sample, parts: list[np.ndarray]) -> list[Candidate]:
    """Returns, for each part of validation, the first candidate that is best there."""
    groups = val.groups
    best: dict[int, Candidate] = {}
    best_scores: dict[int, tuple[float, float]] = {}
    for head, settings in candidates:
        right = head.predict(val.features) == val.labels
        for index, part in enumerate(parts):
            score = selection_score(right[part], groups[part])
            if index not in best or score > best_scores[index]:
                best[index] = (head, settings)
                best_scores[index] = score
    return list(best.values())
