"""A linear model on DINOv2's patch tokens tells the object from its background. Attention gives it its labels."""

import numpy as np
from scipy.special import expit

# In patches, of an image's 256.
OBJECT_SEEDS = 12
BACKGROUND_SEEDS = 24
LEAST_ATTENDED = 100
CUT = 0.6  # of the probability; the rest of a patch that the object touches is background
# What an image needs for its mask to be usable. Photographs of an object have about 0.8 of each of the first two,
# and X-rays, scenes and textures 0.1 to 0.5.
LEAST_ATTENTION = 0.55
LEAST_DISTANCE = 0.4
AREA = (0.01, 0.75)


def seeds(tokens: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Returns each image's most attended tokens, and then an even sample of its least attended."""
    order = attention.argsort(axis=1, kind="stable")
    chosen = np.hstack(
        [order[:, -OBJECT_SEEDS:], order[:, np.linspace(0, LEAST_ATTENDED, BACKGROUND_SEEDS, dtype=int)]]
    )
    return unit_length(np.take_along_axis(tokens, chosen[..., None], axis=1))


def fit(seeded: np.ndarray) -> np.ndarray:
    """Returns the weights of a logistic regression on all images' seeds, with its bias last."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which other runs should not pay.

    is_object = np.tile(np.arange(seeded.shape[1]) < OBJECT_SEEDS, len(seeded))
    model = LogisticRegression(max_iter=1000).fit(seeded.reshape(len(is_object), -1), is_object)
    return np.append(model.coef_, model.intercept_).astype(np.float32)


def segment(tokens: np.ndarray, attention: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns (images, rows, columns), over 0.5 on the object. A mask that is not usable is all zeros."""
    tokens = unit_length(tokens)
    values = expit(tokens @ weights[:-1] + weights[-1]) - CUT + 0.5
    inside = values > 0.5
    means = [unit_length(np.einsum("npd,np->nd", tokens, side.astype(tokens.dtype))) for side in (inside, ~inside)]
    usable = (
        ((attention * inside).sum(axis=1) >= LEAST_ATTENTION * attention.sum(axis=1))
        & (1 - (means[0] * means[1]).sum(axis=1) >= LEAST_DISTANCE)
        & (AREA[0] <= inside.mean(axis=1))
        & (inside.mean(axis=1) <= AREA[1])
    )
    grid = round(values.shape[1] ** 0.5)
    return np.where(usable[:, None], values, 0).reshape(-1, grid, grid).astype(np.float16)


def unit_length(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-9))
