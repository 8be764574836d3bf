"""The minority is the examples that go against the correlation. Its loss and accuracy are tracked apart."""

import numpy as np
from scipy.special import log_softmax

from vitspur.stats.groups import Groups

MEASURES = ("loss", "accuracy", "minority_loss", "minority_accuracy")


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -log_softmax(logits.astype(np.float64), axis=-1)[np.arange(len(labels)), labels]


def loss_and_accuracy(
    logits: np.ndarray, labels: np.ndarray, attributes: np.ndarray, groups: Groups
) -> dict[str, float]:
    """Returns loss and accuracy over all examples, and over the minority if there is one."""
    losses = cross_entropy(logits, labels)
    right = logits.argmax(axis=-1) == labels
    minority = groups.affinity[labels, attributes] < 0
    values = (losses, right, losses[minority], right[minority])
    return {name: float(each.mean()) for name, each in zip(MEASURES, values, strict=True) if len(each)}
