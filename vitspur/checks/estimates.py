"""What is costly to measure on every image is measured on some, and estimated for the others from DINOv2's tokens."""

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.checks.context import Context
from vitspur.data.image_sets import ImageSet

PENALTY = 0.1


class Estimator:
    """Is a ridge regression from the images' summaries to (images, measures)."""

    def __init__(self, summaries: np.ndarray, values: np.ndarray) -> None:
        self._centre = summaries.mean(axis=0)
        self._mean = values.mean(axis=0)
        centred = summaries - self._centre
        inverse = np.linalg.inv(centred @ centred.T + PENALTY * np.eye(len(centred)))
        dual = inverse @ (values - self._mean)
        self._weights = centred.T @ dual
        # Each image's estimate as it would be without that image. The term is the intercept's.
        self.left_out = values - dual / (inverse.diagonal() - 1 / PENALTY / len(centred)).clip(1e-9)[:, None]

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        return np.asarray((summaries - self._centre) @ self._weights + self._mean)


def for_the_examined(context: Context, measured: ImageSet, values: np.ndarray) -> np.ndarray:
    """Returns a value for each examined image. Where the concepts' tokens are not at hand, the unmeasured get NaN."""
    examined, _ = context.examined()
    known = dict(zip(measured.digests, values.tolist(), strict=True))
    estimates = np.full(len(examined.records), np.nan)
    summaries = context.once(summaries_of_the_examined)
    if summaries is not None:
        rows = [row for row, digest in enumerate(examined.digests) if digest in known]
        targets = np.array([[known[examined.digests[row]]] for row in rows])
        estimates = Estimator(summaries[rows], targets)(summaries)[:, 0]
    return np.array([known.get(digest, estimate) for digest, estimate in zip(examined.digests, estimates, strict=True)])


def summaries_of_the_examined(context: Context) -> np.ndarray | None:
    """Returns None unless the search for concepts needs these images' tokens anyway."""
    if "concepts" not in context.settings.interventions:
        return None
    try:
        return context.annotators.patches.read(context.examined()[0]).summaries()
    except UnavailableError:
        return None
