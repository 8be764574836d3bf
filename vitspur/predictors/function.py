"""Any Python function from images to scores is a predictor."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vitspur import threads
from vitspur.data.formats import images as image_files
from vitspur.data.formats import scores
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError, first_few, first_line
from vitspur.predictors.base import AttentionMask, Outputs, Predictor
from vitspur.progress import Progress, silent

Name = TypeVar("Name")

BATCH_SIZE = 32
BATCH_PIXELS = 50_000_000  # A batch of large photographs is cut short.
LACKS = dict.fromkeys(("features", "attention", "masking"), "a function gives only its scores")


def in_batches(named: Iterable[tuple[Name, Any]], size: int = BATCH_SIZE) -> Iterator[list[tuple[Name, Any]]]:
    batch, pixels = [], 0
    for name, image in named:
        batch.append((name, image))
        pixels += image.width * image.height if isinstance(image, Image.Image) else 0
        if len(batch) == size or pixels > BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


class NotProbabilitiesError(InputError):
    """Scores that looked like probabilities at first do not in a later batch."""


class Checked:
    """Calls a model on batches, and turns its logits or probabilities into logits. Any failure names the image."""

    def __init__(self, function: Callable[[list[Any]], ArrayLike], num_classes: int | None) -> None:
        """Without `num_classes`, the first batch decides it."""
        self._function, self._num_classes = function, num_classes
        self._gives_probabilities: bool | None = None
        self._within_0_and_1 = True

    def __call__(self, names: Sequence[str], inputs: list[Any], what: str) -> np.ndarray:
        answer = self._call(names, inputs)
        self._num_classes = self._num_classes or (max(answer.shape[1], 2) if answer.ndim == 2 else 2)
        must = f"The model must return finite logits of shape {(len(inputs), self._num_classes)} for {what}"
        if answer.shape != (len(inputs), self._num_classes):
            raise InputError(
                f"{must}, or probabilities, with a column for each class. It returned the shape {answer.shape} for "
                f"{first_few(names, 3)}."
            )
        if not (finite := (np.abs(answer) < np.finfo(np.float32).max).all(axis=1)).all():
            raise InputError(f"{must}. It returned NaN or infinity for {first_few(np.array(names)[~finite].tolist())}.")
        if self._gives_probabilities is None:
            self._gives_probabilities = scores.are_probabilities(answer)
        self._within_0_and_1 &= bool(0 <= answer.min() <= answer.max() <= 1)
        if not self._gives_probabilities:
            return answer.astype(np.float32)
        if odd := [name for name, row in zip(names, answer, strict=True) if not scores.are_probabilities(row[None])]:
            self._gives_probabilities = False
            raise NotProbabilitiesError(
                f"The model returned probabilities, but those of {first_few(odd)} do not add up to 1."
            )
        return scores.as_logits(answer)

    def doubts(self) -> list[str]:
        return [
            "The model's scores all lie between 0 and 1, but do not add up to 1, so they are read as logits. If they "
            "are probabilities, the calibration error and any threshold are wrong: make them add up."
        ] * (self._gives_probabilities is False and self._within_0_and_1)

    def _call(self, names: Sequence[str], inputs: list[Any]) -> np.ndarray:
        try:
            answer = self._function(list(inputs))
        except (Exception, SystemExit) as error:  # The user's own code, which may raise anything.
            for name, one in zip(names, inputs, strict=True) if inputs[1:] else ():
                self._call([name], [one])
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"The model failed on {first_few(names, 3)}: {cause}") from None
        try:
            return np.asarray(answer, np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"For {first_few(names, 3)}, the model returned a {type(answer).__name__}, which is no array of "
                f"numbers: {first_line(error)}"
            ) from None


def prepared(name: str, file: Any, prepare: Callable[[Image.Image], Any]) -> Any:
    try:
        return prepare(image_files.decode(file))
    except image_files.UNREADABLE as error:
        raise InputError(f"Cannot read the image {name}: {error}") from None


class FunctionPredictor(Predictor):
    """Wraps a function from a list of Pillow RGB images to their logits or probabilities, (images, classes).

    The function gets what `prepare` makes of each image, and `merge` turns its classes into the data's.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], ArrayLike],
        num_classes: int,
        prepare: Callable[[Image.Image], Any] = lambda image: image,
        merge: Callable[[np.ndarray], np.ndarray] = lambda logits: logits,
        progress: Progress = silent,
    ) -> None:
        super().__init__(LACKS)
        self.checked, self._prepare, self._merge = Checked(function, num_classes), prepare, merge
        self._progress, self._has_answered = progress, False

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if mask or kinds != {"logits"}:
            raise InputError("A function gives only its scores: it has no features, and no attention to mask.")
        try:
            return {"logits": self._pass(images)}
        except NotProbabilitiesError:
            if self._has_answered:
                raise
            return {"logits": self._pass(images)}  # They were logits all along.
        finally:
            self._has_answered = True

    def _pass(self, images: ImageSet) -> np.ndarray:
        examples, parts = images.examples(), []

        def read(row: int) -> tuple[str, Any]:
            return images.records[row].id, prepared(images.records[row].id, examples[row]["image"], self._prepare)

        with self._progress(f"Evaluating {images.name}", "images", 0, len(examples)) as advance:
            for batch in in_batches(threads.in_order(read, range(len(examples)))):
                names, inputs = zip(*batch, strict=True)
                parts.append(self._merge(self.checked(names, list(inputs), images.name)))
                advance(len(batch))
        return np.concatenate(parts)
