"""A cue is chosen by looking at the model's scores, so other images must prove it than those that proposed it."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from vitspur.annotators.objects import by_patch
from vitspur.annotators.tokens import Patches
from vitspur.checks.context import Context
from vitspur.data import splitting
from vitspur.data.image_sets import ImageSet

LEAST_TRAINING = 60  # images. With fewer, half of the judged images propose.


@dataclasses.dataclass(frozen=True, eq=False)
class Described:
    """Holds images with all that is known of them."""

    images: ImageSet
    logits: np.ndarray
    patches: Patches
    objects: np.ndarray  # (images, patches): the object's share of each patch, or all zeros without a mask

    def __len__(self) -> int:
        return len(self.logits)

    def subset(self, rows: list[int]) -> Self:
        return type(self)(self.images.subset(rows), self.logits[rows], self.patches.subset(rows), self.objects[rows])


class Halves(NamedTuple):
    proposing: Described
    proving: Described
    examined: Described  # the judged images, of which `proving` is all or half

    @property
    def has_objects(self) -> bool:
        return bool(self.examined.objects.any())

    def describe(self) -> dict[str, object]:
        """Returns the keys that a check's record has about them."""
        return {
            "split": self.examined.images.name,
            "proposed_by": "training" if len(self.proving) == len(self.examined) else "other",
            "proposing": len(self.proposing),
            "proving": len(self.proving),
        }


def divide(context: Context) -> Halves:
    examined = _described(context, *context.examined())
    training = context.training_sample(context.num_examined)
    has_every_class = set(training.labels) >= set(examined.images.labels)
    if len(training.records) >= LEAST_TRAINING and has_every_class:
        return Halves(_described(context, training, context.classifier.logits(training)), examined, examined)
    folds = splitting.folds(examined.images.records, 2, seed=0)
    proposing, proving = (examined.subset(np.flatnonzero(folds == fold).tolist()) for fold in (0, 1))
    return Halves(proposing, proving, examined)


def _described(context: Context, images: ImageSet, logits: np.ndarray) -> Described:
    patches = context.annotators.patches.read(images)
    masked = context.annotators.objects.masked(images)
    objects = np.zeros((len(patches), patches.grid**2), np.float32)
    for row, mask in zip(masked.rows, masked.masks, strict=True):
        objects[row] = by_patch(mask, patches.grid)
    return Described(images, logits, patches, objects)
