"""These are the figures that practitioners quote: AUROC, sensitivity, specificity, calibration and confusions."""

from typing import Any, NamedTuple

import numpy as np

from vitspur.errors import InputError, first_few
from vitspur.stats.intervals import Z, effective_sizes, wilson
from vitspur.stats.scored import Scored

CALIBRATION_BINS = 15


class OperatingPoint(NamedTuple):
    """Says which class is positive, and from which probability. At 0, the model's own prediction stands."""

    positive_class: str = ""
    threshold: float = 0.0

    def positive(self, classes: tuple[str, ...]) -> int | None:
        """Returns the class that was named, else the second of two."""
        if self.positive_class in classes:
            return classes.index(self.positive_class)
        if self.positive_class:
            raise InputError(f"The positive class {self.positive_class!r} is none of {first_few(classes, 10)}.")
        if self.threshold and len(classes) > 2:
            raise InputError("A threshold needs a positive class, as there are more than two. Name one.")
        return 1 if len(classes) == 2 else None


def performance(scored: Scored, point: OperatingPoint) -> dict[str, Any]:
    """Returns the figures of one set of images. Those that need scores, or images of two classes, may be None."""
    counts = np.bincount(scored.labels, minlength=len(scored.classes))
    recalls = np.bincount(scored.labels, scored.right, len(counts))[counts > 0] / counts[counts > 0]
    size = effective_sizes(np.zeros(len(scored), int), scored.units, 1)[0]
    return {
        "count": len(scored),
        **({} if scored.units is None else {"units": len(np.unique(scored.units))}),
        "average": float(scored.right.mean()),
        "average_interval": wilson(scored.right.mean(), size).tolist(),
        "majority_baseline": float(counts.max() / len(scored)),
        "balanced_accuracy": float(recalls.mean()),
        "auroc": auroc(scored),
        "calibration_error": calibration_error(scored),
        **_at_the_threshold(scored, point),
        "confusion": _confusion(scored),
    }


def beats_chance(scored: Scored) -> bool:
    """Tells whether the balanced accuracy is clearly above that of answers which ignore the image."""
    counts = np.bincount(scored.labels)
    present = counts > 0
    recalls = np.bincount(scored.labels, scored.right)[present] / counts[present]
    sizes = effective_sizes(scored.labels, scored.units, len(counts))[present]
    return bool(recalls.sum() - Z * np.sqrt((recalls * (1 - recalls) / sizes).sum()) > 1)


def auroc(scored: Scored) -> float | None:
    """Returns the mean, over the classes that have images, of each one's AUROC against the rest."""
    present = np.unique(scored.labels)
    if scored.logits is None or len(present) < 2:
        return None
    logits = scored.logits
    areas = []
    is_binary = logits.shape[1] == 2
    for label in present[-1:] if is_binary else present:  # Two classes have the same area.
        # Log-odds, since confident probabilities would round to 1 and tie.
        rest = logits[:, 1 - label] if is_binary else scored.log_total
        score = logits[:, label].astype(float) - rest
        positive = scored.labels == label
        ordered = np.sort(score)
        count = positive.sum()
        ranks = (ordered.searchsorted(score[positive], "left") + ordered.searchsorted(score[positive], "right") + 1) / 2
        areas.append((ranks.mean() - (count + 1) / 2) / (len(scored) - count))
    return float(np.mean(areas))


def calibration_error(scored: Scored) -> float | None:
    """Returns the expected calibration error of the predicted class's probability, in bins of equal width."""
    if scored.logits is None:
        return None
    confidence = np.exp(scored.logits[np.arange(len(scored)), scored.predicted] - scored.log_total)
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    # Further digits would be those of the devices' rounding.
    return round(float(np.abs(np.bincount(bins, scored.right - confidence)).sum() / len(scored)), 5)


def _at_the_threshold(scored: Scored, point: OperatingPoint) -> dict[str, Any]:
    positive = point.positive(scored.classes)
    if positive is None:
        return dict.fromkeys(("positive_class", "threshold", "sensitivity", "specificity"))
    flagged = scored.predicted == positive
    threshold = None
    logits = scored.logits
    if point.threshold:
        if logits is None:
            raise InputError("A threshold needs scores, and these predictions have none. Add a column for each class.")
        # The tolerance keeps a probability that was written as the threshold from falling just below it.
        flagged = np.exp(logits[:, positive] - scored.log_total) >= point.threshold * (1 - 1e-7)
        threshold = point.threshold
    elif logits is not None and logits.shape[1] == 2 and (logits.argmax(axis=1) == scored.predicted).all():
        threshold = 0.5
    truth = scored.labels == positive
    return {
        "positive_class": scored.classes[positive],
        "threshold": threshold,
        "sensitivity": float(flagged[truth].mean()) if truth.any() else None,
        "specificity": float((~flagged[~truth]).mean()) if not truth.all() else None,
    }


def _confusion(scored: Scored) -> dict[str, dict[str, int]]:
    """Counts by class and prediction, less the zeros, which most cells of a large matrix are."""
    cells, counts = np.unique(scored.labels * len(scored.classes) + scored.predicted, return_counts=True)
    matrix: dict[str, dict[str, int]] = {}
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        label, predicted = divmod(cell, len(scored.classes))
        matrix.setdefault(scored.classes[label], {})[scored.classes[predicted]] = count
    return matrix
