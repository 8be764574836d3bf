"""Every intervention starts from the same things: a model, some images that it has not learnt, and its answers."""

import dataclasses
import functools

import numpy as np

from vitspur.analysis.gaps import Paired
from vitspur.analysis.scored import Scored, units_of
from vitspur.data import splitting
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import labels_and_attributes
from vitspur.predictors.base import Predictor

# The background counts twice, and six properties and three marks once each. The verdicts allow for all of them.
TRIED = 11


@dataclasses.dataclass(frozen=True)
class Versions:
    """Holds two edited versions of the same images, and the model's logits for both."""

    images: tuple[ImageSet, ImageSet]
    logits: tuple[np.ndarray, np.ndarray]
    pairs: Paired


@dataclasses.dataclass(frozen=True)
class Subject:
    predictor: Predictor
    images: ImageSet
    logits: np.ndarray
    classes: tuple[str, ...]
    size: int  # of the sample

    def rows(self, count: int) -> list[int]:
        """Returns a sample that is as even over the classes as can be. A smaller one is the start of a larger one."""
        return self._order[:count]

    @functools.cached_property
    def sample(self) -> ImageSet:
        return self.images.subset(self.rows(self.size))

    @functools.cached_property
    def _order(self) -> list[int]:
        return splitting.even_sample(self.images.records, len(self.images.records))

    def ask(self, edited: ImageSet) -> np.ndarray:
        if "features" not in self.predictor.lacks:
            self.predictor.expect(edited, "features")  # Such a pass is cached.
        return self.predictor.logits(edited)

    def versions(self, control: ImageSet, moved: ImageSet) -> Versions:
        before, after = self.ask(control), self.ask(moved)
        scored = Scored(self.classes, labels_of(control), before.argmax(axis=1), units=units_of(control.records))
        return Versions((control, moved), (before, after), Paired(scored, after.argmax(axis=1)))


def labels_of(images: ImageSet) -> np.ndarray:
    return labels_and_attributes(images.records)[0]
