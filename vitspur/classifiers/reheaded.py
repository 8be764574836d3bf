"""A repair runs a model's backbone once for each image, and then tries any head on those features."""

from collections.abc import Callable, Mapping, Set

import numpy as np
from PIL import Image

from vitspur.classifiers.base import AttentionMask, Classifier, Outputs
from vitspur.classifiers.last_layer import NoLastLayerError
from vitspur.classifiers.outside import OutsideModel
from vitspur.data.formats.class_map import OneLabel
from vitspur.data.formats.scores import for_each_class
from vitspur.data.image_sets import ImageSet
from vitspur.stats.heads import Head

Scorer = Callable[[ImageSet], np.ndarray]


class Backbone:
    """Holds a model apart from its last layer, and turns heads for its own outputs into the data's and back."""

    def __init__(self, model: OutsideModel) -> None:
        assert model.class_map
        self.model = model
        self._targets = model.class_map.targets
        self._features: dict[str, np.ndarray] = {}
        self.layer = model.last_layer()
        self._is_one_label = isinstance(model.class_map, OneLabel)
        if (self._targets >= 0).sum() > (1 if self._is_one_label else len(model.class_map.classes)):
            raise NoLastLayerError("--class-map adds several of its classes up, which no one linear layer can do")
        if len(self.layer.head.with_two_outputs().bias) != len(self._targets):
            raise NoLastLayerError("its last linear layer does not give one score for each class")

    @property
    def head(self) -> Head:
        """Returns its own head, for the data's classes."""
        kernel, bias = self.layer.head.with_two_outputs()
        return Head(kernel[:, self._outputs], bias[self._outputs]).with_two_outputs()

    def features(self, images: ImageSet) -> np.ndarray:
        if not images.digests:
            return np.zeros((0, len(self.layer.head.kernel)), np.float32)
        if new := [row for row, digest in enumerate(images.digests) if digest not in self._features]:
            unknown = images.subset(new)
            self._features |= zip(unknown.digests, self.model.head_inputs(unknown), strict=True)
        return np.stack([self._features[digest] for digest in images.digests])

    def scorer(self, head: Head) -> Scorer:
        return lambda images: head.logits(self.features(images))

    def as_its_own(self, head: Head) -> Head:
        """Returns the whole last layer. Classes that are left out keep their weights, and the rest their mean."""
        parts = []
        for old, new in zip(self.layer.head.with_two_outputs(), head, strict=True):
            part = old.astype(np.float32)
            mean = part[..., self._outputs].mean(axis=-1, keepdims=True)
            part[..., self._outputs] = (
                np.diff(new) if self._is_one_label else new - new.mean(axis=-1, keepdims=True) + mean
            )
            parts.append(np.diff(part) if len(self.layer.head.bias) == 1 else part)
        return Head(*parts)

    def of_the_classes(self, logits: np.ndarray) -> np.ndarray:
        """Picks the data's classes from the logits of all the model's outputs."""
        return for_each_class(logits[:, self._outputs])

    @property
    def _outputs(self) -> np.ndarray:
        """Returns the model's output for each of the data's classes."""
        kept = np.flatnonzero(self._targets >= 0)
        return kept[np.argsort(self._targets[kept])]


class Reheaded(Classifier):
    """Scores an image by `held_out`, which goes by its id, and any other by `scorer`. An edit goes as its original."""

    def __init__(self, backbone: Backbone, scorer: Scorer, held_out: Mapping[str, Scorer] | None = None) -> None:
        model = backbone.model
        super().__init__({ability: reason for ability, reason in model.lacks.items() if ability == "whole_view"})
        self.name = model.name
        self.notes = model.notes
        self._backbone = backbone
        self._scorer = scorer
        self._held_out = held_out or {}

    def view(self, image: Image.Image) -> Image.Image:
        return self._backbone.model.view(image)

    def warnings(self) -> list[str]:
        return self._backbone.model.warnings()

    def features(self, images: ImageSet) -> np.ndarray:
        return self._backbone.features(images)

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        rows_of: dict[Scorer, list[int]] = {}
        for row, record in enumerate(images.records):
            rows_of.setdefault(self._held_out.get(record.id, self._scorer), []).append(row)
        if len(rows_of) > 1:
            self._backbone.features(images)  # In one pass, and not in one for each fold.
        logits = np.concatenate([scorer(images.subset(rows)) for scorer, rows in rows_of.items()])
        return {"logits": logits[np.argsort(np.concatenate(list(rows_of.values())))]}

    def expect(self, images: ImageSet, kind: str) -> None:
        """The backbone keeps all features in any case."""
