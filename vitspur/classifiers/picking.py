"""A model may return its scores among other things: in a tuple, a dictionary or an object."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from vitspur.errors import InputError, first_few

FLAG = "--scores-key"
USUAL_KEY = "logits"


class UnclearScoresError(InputError):
    pass


class Picker:
    """The first answer decides which part holds the scores, unless the user has named it."""

    def __init__(self, key: str = "") -> None:
        self._key = key

    def scores(self, answer: Any, count: int, num_classes: int) -> np.ndarray:
        """`count` is the number of images. `num_classes` is 0 if it is not known."""
        parts = _parts(answer, count)
        if parts is None:
            return as_array(answer)
        self._key = self._key or (USUAL_KEY if USUAL_KEY in parts else _only_candidate(parts, count, num_classes))
        if self._key not in parts:
            raise UnclearScoresError(f"{FLAG} cannot be {self._key!r}: the model returns {first_few(list(parts))}.")
        return as_array(parts[self._key])


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # PyTorch's, which may be on a GPU, in bfloat16, or have a gradient.
        value = value.detach().cpu().double()
    elif isinstance(value, list | tuple):
        value = [as_array(row) if hasattr(row, "detach") else row for row in value]
    return np.array(np.asarray(value), np.float64)


def as_rows(answer: np.ndarray, count: int) -> np.ndarray:
    """Returns (images, 1) for one number an image, and (images, classes) for the likes of (images, classes, 1, 1)."""
    if answer.ndim < 2 and answer.size == count:
        return answer.reshape(count, 1)
    if answer.ndim > 2 and sum(side > 1 for side in answer.shape[1:]) <= 1:
        return answer.reshape(len(answer), -1)
    return answer


def _parts(answer: Any, count: int) -> Mapping[str, Any] | None:
    """Returns the parts by name or by place, or None if the answer is the scores themselves."""
    if isinstance(answer, Mapping):
        return {str(key): part for key, part in answer.items()}
    if hasattr(answer, "_asdict"):
        return dict(answer._asdict())
    if isinstance(answer, list | tuple):
        shapes = {tuple(getattr(part, "shape", ())) for part in answer}
        is_a_row_each = len(answer) == count and len(shapes) == 1 and all(len(s) < 2 or s[0] == 1 for s in shapes)
        return None if is_a_row_each or shapes <= {()} else {str(place): part for place, part in enumerate(answer)}
    if hasattr(answer, "__array__") or np.isscalar(answer):
        return None
    names = [*getattr(answer, "__dict__", ()), *getattr(answer, "__slots__", ()), USUAL_KEY]
    return {name: getattr(answer, name) for name in names if hasattr(answer, name)} or None


def _only_candidate(parts: Mapping[str, Any], count: int, num_classes: int) -> str:
    arrays = {key: as_rows(as_array(part), count) for key, part in parts.items() if _holds_fractions(part)}
    widths = (1, 2) if num_classes == 2 else (num_classes,)
    fitting = {
        key: array
        for key, array in arrays.items()
        if array.ndim == 2 and len(array) == count and (array.shape[1] in widths or not num_classes)
    }
    # Beside logits, their softmax adds nothing.
    distinct = [
        key
        for key, array in fitting.items()
        if not any(other is not array and _is_softmax_of(array, other) for other in fitting.values())
    ]
    if len(distinct) != 1:
        listed = [f"{key}, of shape {tuple(getattr(part, 'shape', ()))}" for key, part in parts.items()]
        problem = "Several could be its scores" if fitting else "None is clearly its scores"
        raise UnclearScoresError(
            f"The model returns {'; '.join(listed[:8])}. {problem}: name the part, as in "
            f"{FLAG}={next(iter(fitting or parts), USUAL_KEY)}."
        )
    return distinct[0]


def _holds_fractions(part: Any) -> bool:
    return "float" in str(getattr(part, "dtype", ""))


def _is_softmax_of(probabilities: np.ndarray, logits: np.ndarray) -> bool:
    is_as_wide = probabilities.shape == logits.shape and logits.shape[1] > 1
    return is_as_wide and bool(np.allclose(probabilities, softmax(logits, axis=1), atol=1e-4))
