"""A linear model on DINOv2's patch tokens tells the object from its background. It needs no labels."""

import numpy as np
from scipy import ndimage
from scipy.special import expit

from vitspur.annotators.tokens import Patches, unit_length

COMPONENTS = 4  # of the tokens, among which the one that is highest at the centre stands for the object
LEAST_AGREEMENT = 0.8  # of that component with the centre's contrast to the border, below which the contrast serves
REFITS = 3
FITTED_PATCHES = 5000
PENALTY = 3.0
SMOOTHING = 0.5  # in patches
# Of the way from an image's background to its object. The rest of a patch that the object touches is background.
CUT = 0.75
CUT_IF_TAUGHT = 0.5
# Between the mean tokens of the two sides. Lesions have about 0.4, photographs of an object 0.7, and X-rays and
# scenes under 0.2.
LEAST_USUAL_DISTANCE = 0.3
LEAST_DISTANCE = 0.15  # of one image
AREA = (0.01, 0.85)


def fit(patches: Patches) -> np.ndarray:
    """Returns the weights, then the bias and the cut. All are zeros if these images have no object."""
    tokens = np.stack([patches.tokens(row) for row in range(len(patches))])
    is_object = _first_guess(tokens, patches.grid)
    for _ in range(REFITS):
        if is_object.all() or not is_object.any():
            return np.zeros(tokens.shape[-1] + 2, np.float32)
        weights = _regression(tokens, is_object, CUT)
        is_object = tokens @ weights[:-2] + weights[-2] > 0
    distances = [_distance(image, _values(image, weights) > 0.5) for image in tokens]
    return weights if np.median(distances) >= LEAST_USUAL_DISTANCE else np.zeros_like(weights)


def fit_to_masks(patches: Patches, is_object: np.ndarray) -> np.ndarray:
    """Returns the same from the user's masks, which are (images, patches)."""
    return _regression(np.stack([patches.tokens(row) for row in range(len(patches))]), is_object, CUT_IF_TAUGHT)


def segment(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns one image's (rows, columns), over 0.5 on the object. A mask that is not usable is all zeros."""
    values = _values(tokens, weights)
    inside = values > 0.5
    is_usable = weights.any() and AREA[0] <= inside.mean() <= AREA[1] and _distance(tokens, inside) >= LEAST_DISTANCE
    return (values if is_usable else np.zeros_like(values)).astype(np.float16)


def _first_guess(tokens: np.ndarray, grid: int) -> np.ndarray:
    """The contrast alone takes a portrait's face and leaves its hair. The component takes the whole head."""
    rows, columns = np.abs(np.mgrid[:grid, :grid].reshape(2, -1) - (grid - 1) / 2)
    centre = tokens[:, np.hypot(rows, columns) < grid / 4].mean(axis=(0, 1))
    border = tokens[:, np.maximum(rows, columns) == rows.max()].mean(axis=(0, 1))
    every = tokens.reshape(-1, tokens.shape[-1])
    components = np.linalg.eigh(np.cov(every.T))[1].T[-COMPONENTS:]
    contrast = every @ (centre - border)
    along = every @ components.T
    agreement = (contrast - contrast.mean()) @ along / (len(every) * contrast.std() * along.std(axis=0)).clip(1e-9)
    best = np.abs(agreement).argmax()
    scores = along[:, best] * np.sign(agreement[best]) if abs(agreement[best]) >= LEAST_AGREEMENT else contrast
    return np.stack([image > _middle(image) for image in scores.reshape(len(tokens), -1)])


def _regression(tokens: np.ndarray, is_object: np.ndarray, cut: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression  # A second to import, which other runs should not pay.

    chosen = np.random.default_rng(0).random(is_object.shape) < FITTED_PATCHES / is_object.size
    chosen.flat[[is_object.argmax(), is_object.argmin()]] = True
    model = LogisticRegression(C=1 / PENALTY, max_iter=1000).fit(tokens[chosen], is_object[chosen])
    return np.array([*model.coef_[0], *model.intercept_, cut], np.float32)


def _values(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    chances = expit(tokens @ weights[:-2] + weights[-2])
    grid = round(len(tokens) ** 0.5)
    smooth = ndimage.gaussian_filter(chances.reshape(grid, grid), SMOOTHING, mode="nearest")
    return np.asarray(smooth - _middle(chances) + 1 - weights[-1])


def _middle(scores: np.ndarray) -> float:
    """Returns the score halfway between an image's few highest patches and its lowest quarter."""
    ordered = np.sort(scores)
    return float(ordered[-max(1, len(scores) // 40) :].mean() + ordered[: len(scores) // 4].mean()) / 2


def _distance(tokens: np.ndarray, inside: np.ndarray) -> float:
    flat = inside.ravel()
    if flat.all() or not flat.any():
        return 0.0
    return float(1 - unit_length(tokens[flat].mean(axis=0)) @ unit_length(tokens[~flat].mean(axis=0)))
