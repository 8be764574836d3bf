"""XRM (Pezeshki et al. 2024) marks the images that twin heads get wrong, as each teaches the other its shortcut."""

import numpy as np
from scipy.special import softmax

# One rate for standardised features. The paper picks among several by the labels changed, which here is mostly chance.
RATE = 0.003
STEPS = 300


def marked(features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns which of the images go against whatever is easiest to learn. The features are standardised."""
    rng = np.random.default_rng(seed)
    classes = labels.max() + 1
    inputs = np.pad(features, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
    rows = np.arange(len(labels))
    owner = rng.integers(2, size=len(labels))
    working = labels.copy()
    heads = np.zeros((2, inputs.shape[1], classes), np.float32)
    for _ in range(STEPS):
        chances = softmax(inputs @ heads, axis=-1)
        for twin, own in enumerate((owner == 0, owner == 1)):
            sizes = np.bincount(working[own], minlength=classes)
            weights = own / sizes[working].clip(1) / max(np.count_nonzero(sizes), 1)
            errors = chances[twin] - (working[:, None] == np.arange(classes))
            heads[twin] -= RATE * inputs.T @ (weights[:, None] * errors).astype(np.float32)
        held_out = chances[1 - owner, rows]
        flips = rng.random(len(rows)) < (held_out.max(axis=1) - 1 / classes) * classes / (classes - 1)
        working = np.where(flips, held_out.argmax(axis=1), working)
    return np.asarray(((inputs @ heads).argmax(axis=-1) != labels).any(axis=0))
