"""A model from elsewhere that runs as a Flax network has features and attention too, with its own crop and filter."""

import dataclasses
import functools
from collections.abc import Callable, Set

import jax
import numpy as np
from PIL import Image

from vitspur.classifiers import cards, network
from vitspur.classifiers.base import AttentionMask, Outputs
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import LastLayer
from vitspur.classifiers.network import FlaxClassifier
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.data.image_sets import ImageSet
from vitspur.devices import compiling, hardware
from vitspur.stats.heads import Head
from vitspur.weights import adapt
from vitspur.weights.pretrained import Pretrained

FEATURES_AT_A_TIME = 256  # A head may have 21,843 classes.


class OutsideNetwork(OutsideModel):
    def __init__(self, name: str, model: Pretrained, preprocessing: Preprocessing) -> None:
        class_names = model.class_names or cards.numbered(model.network.num_classes)
        card = Card(
            name,
            "run in JAX",
            class_names,
            preprocessing,
            outputs="logits",
            is_repeatable=True,
            has_one_output=len(class_names) == 1,
            bit_depth=model.bit_depth,
        )
        super().__init__(card, lambda squares: self._forward(np.stack(squares)), preprocessing.framing)
        self.pretrained = model  # as it was read
        model = dataclasses.replace(model, normalisation=preprocessing.normalisation)
        self._model = _with_two_outputs(model) if card.has_one_output else model
        self.normalisation = preprocessing.normalisation
        self._framing = preprocessing.framing
        self.grid = model.image_size // model.network.patch_size
        self.lacks = network.lacks(model.network)
        if self._framing.crop:
            self.lacks = {**self.lacks, "whole_view": f"{name} crops the image"}

    def view(self, image: Image.Image) -> Image.Image:
        return self._framing(image)

    def fingerprint(self) -> str:
        return self._backbone.fingerprint()

    def last_layer(self) -> LastLayer:
        return LastLayer(Head(**self.pretrained.params["head"]))

    def head_inputs(self, images: ImageSet) -> np.ndarray:
        return self._backbone.before_the_head(images, set())["features"]

    @functools.cached_property
    def _forward(self) -> Callable[[np.ndarray], np.ndarray]:
        """Returns the pass for a batch of framed images."""
        model = adapt.with_settings(self._model, dtype=np.dtype(hardware.compute_dtype(self.execution.precision)))
        step = compiling.inference(model.network.run)
        params = jax.device_put(model.params)
        return lambda squares: np.asarray(step(params, np.asarray(model.normalisation(squares), np.float32)))

    @functools.cached_property
    def _backbone(self) -> FlaxClassifier:
        execution = self.execution
        return network.on_devices(
            self._model, execution.precision, execution.batch_size, execution.progress, framing=self._framing
        )

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        """Applies the head on the host, where its classes become the data's."""
        outputs = self._backbone.before_the_head(images, kinds, mask)
        head = self._backbone.head
        parts = np.array_split(outputs["features"], 1 + len(images.digests) // FEATURES_AT_A_TIME)
        with np.errstate(all="ignore"):
            logits = np.concatenate([self._as_the_datas(head.logits(part)) for part in parts])
        outputs |= network.finite({"logits": logits}, images.name)
        return {kind: outputs[kind] for kind in {"logits", *kinds}}


def _with_two_outputs(model: Pretrained) -> Pretrained:
    head = Head(**model.params["head"]).with_two_outputs()._asdict()
    two_outputs = model.network.clone(num_classes=2)
    return dataclasses.replace(model, network=two_outputs, params=model.params | {"head": head}, class_names=())
