"""A model's scores may be logits or probabilities."""

import re

import numpy as np

from vitspur.data.formats import names, tables

LEAST = 1e-300  # stands for a probability of 0, whose logarithm is not finite


def comparable(name: str) -> str:
    """Returns the form in which a model's class and the data's are the same."""
    return re.sub(r"^label_(?=\d+$)", "", tables.heading(names.look(names.as_name(name))))


def are_probabilities(scores: np.ndarray) -> bool:
    """Tells rows of shares that add up to 1, even if they were rounded to two decimals."""
    tolerance = min(0.005 * scores.shape[1] + 1e-3, 0.1)
    return bool(scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() <= tolerance)


def as_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(LEAST)).astype(np.float32)


def for_each_class(logits: np.ndarray) -> np.ndarray:
    """Returns two logits for a binary model's one, such that their softmax is its sigmoid."""
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits
