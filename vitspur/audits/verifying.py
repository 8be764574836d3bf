"""A written model is opened again, with its own library, and must give the logits that the repair meant it to."""

import dataclasses
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from vitspur import opening
from vitspur.classifiers import cards, in_module, in_torch, libraries
from vitspur.classifiers.options import ModelOptions
from vitspur.classifiers.outside import OutsideModel, decode_and_prepare
from vitspur.classifiers.torch_model import TorchModel
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError
from vitspur.weights import stated

IMAGES = 16
TOLERANCE = 0.02  # of the largest logit, which allows for weights in 16 bits
LEAST_LOG_PROBABILITY = -10.0  # A model that gives probabilities rounds smaller ones away.


def reopened(original: OutsideModel, path: Path, options: ModelOptions) -> OutsideModel:
    """`path` is the file or the folder. A folder that ran in JAX is opened with PyTorch, if that is installed."""
    assert original.origin
    if original.origin.form == "module" and isinstance(original, TorchModel):
        return TorchModel(original.card, in_module.with_weights(original.network, path), original.prepare)
    if original.origin.form == "library" and _has_its_library(path):
        model: OutsideModel = in_torch.read(original.name, path, stated.config(path), original.card.preprocessing, "")
        model.card = cards.with_users_names(model.card, options.class_names)
        return model
    return opening.open_model(path, dataclasses.replace(options, head=""), original.execution)


def sample(images: ImageSet) -> ImageSet:
    return images.subset(np.linspace(0, len(images.records) - 1, min(IMAGES, len(images.records))).astype(int).tolist())


def logits(model: OutsideModel, images: ImageSet) -> np.ndarray:
    """Returns those of all its own outputs, from the whole model and past any cache."""
    examples = images.examples()
    names = [record.id for record in images.records]
    prepared = [decode_and_prepare(name, examples[row]["image"], model.prepare) for row, name in enumerate(names)]
    return model.own_logits(names, prepared, images.name)


def difference(expected: np.ndarray, found: np.ndarray, model: OutsideModel) -> float | None:
    """Returns the largest difference in a log-probability, or None if that is more than rounding explains."""
    floor = LEAST_LOG_PROBABILITY if model.gives_probabilities else -np.inf
    first, second = (log_softmax(side, axis=1).clip(floor) for side in (expected, found))
    largest = float(np.abs(first - second).max())
    return largest if largest <= TOLERANCE * max(1.0, -float(first.min())) else None


def _has_its_library(folder: Path) -> bool:
    library = "timm" if "pretrained_cfg" in stated.config(folder) else "transformers"
    try:
        for module in ("torch", library):
            libraries.import_optional(module, library, "")
    except InputError:
        return False
    return True
