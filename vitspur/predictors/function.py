"""Any Python function from images to scores is a predictor."""

from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from vitspur import threads
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError
from vitspur.predictors.base import AttentionMask, Outputs, Predictor
from vitspur.predictors.outputs import Checked, NotProbabilitiesError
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
        checked: Checked,
        prepare: Callable[[Image.Image], Any] = lambda image: image,
        merge: Callable[[np.ndarray], np.ndarray] = lambda logits: logits,
        progress: Progress = silent,
    ) -> None:
        super().__init__(LACKS)
        self.checked, self._prepare, self._merge = checked, prepare, merge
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
            if not self._has_answered and self.checked.is_unclear:
                self.lacks = {**self.lacks, "scores": "it is not clear what its scores are"}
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
