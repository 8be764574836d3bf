"""A `torch.nn.Module` comes with its transform. vitspur works on a copy, and leaves the user's as it is."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur.classifiers import torch_model
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import Origin
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.classifiers.torch_model import TorchModel
from vitspur.errors import InputError, first_line
from vitspur.weights import checkpoints

FILE = "model.pth"  # that a repair writes
PROBES = 8  # A flip leaves half of all images as they are.

Transform = Callable[[Image.Image], Any]


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return bool(torch and isinstance(model, torch.nn.Module))


def of(module: Any, card: Card, transform: Transform | None, given: Preprocessing | None) -> TorchModel:
    network = _copy(module, card.name)
    if transform:
        prepare = _checked(transform)
    else:
        assert given
        prepare = given = torch_model.fitted_to(network, given, card.name)
    runs = f"a PyTorch module{', with your transform' if transform else ''}"
    own = dataclasses.replace(card, runs=runs, preprocessing=None if transform else given)
    model = TorchModel(own, network, prepare)
    model.origin = Origin("module", None)
    return model


def with_weights(module: Any, path: Path) -> Any:
    """Returns a copy that has the file's weights."""
    network = _copy(module, type(module).__name__)
    network.load_state_dict(checkpoints.load(path))
    return network


def _copy(module: Any, name: str) -> Any:
    try:
        return copy.deepcopy(module)
    except Exception as error:  # The user's own class, which may raise anything.
        raise InputError(
            f"{name} cannot be copied ({first_line(error)}). Call it in a function, and audit that."
        ) from None


def _checked(transform: Transform) -> Callable[[Image.Image], np.ndarray]:
    """Refuses a transform that is random, as the one for training usually is."""

    def prepare(image: Image.Image) -> np.ndarray:
        try:
            pixels = transform(image)
            if isinstance(pixels, Mapping):  # as from a processor of transformers
                pixels = pixels["pixel_values"][0]
            if isinstance(pixels, Image.Image):
                raise TypeError("it returns an image, and the module needs a tensor")
            return np.asarray(pixels)
        except Exception as error:  # The user's own code, which may raise anything.
            raise InputError(f"The transform failed: {type(error).__name__}: {first_line(error)}") from None

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8))
    first, *others = (prepare(noise.copy()) for _ in range(PROBES))
    if not all(np.array_equal(first, other) for other in others):
        raise InputError("The transform is random, as for training. Give the one that you evaluate with.")
    return prepare
