"""Loss and accuracy over all examples, and over those that go against the correlation."""

import numpy as np
from scipy.special import log_softmax

from vitspur.analysis.groups import Groups

MEASURES = ("loss", "accuracy", "minority_loss", "minority_accuracy")


def loss_and_accuracy(
    logits: np.ndarray, labels: np.ndarray, attributes: np.ndarray, groups: Groups
) -> dict[str, float]:
    """The minority's are left out if there is none."""
    losses = -log_softmax(logits.astype(np.float64), axis=-1)[np.arange(len(labels)), labels]
    right, minority = logits.argmax(axis=-1) == labels, groups.affinity[labels, attributes] < 0
    values = (losses, right, losses[minority], right[minority])
    return {name: float(each.mean()) for name, each in zip(MEASURES, values, strict=True) if len(each)}
