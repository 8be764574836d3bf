"""A classifier is a Flax network or a function, with what it needs done to each image."""

import dataclasses
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import ArrayLike
from PIL import Image

from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError, first_line
from vitspur.weights import stated
from vitspur.weights.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Classifier:
    name: str  # for a report's title, and so without folders
    runs: str  # how it is run, in words
    class_names: tuple[str, ...] | None  # None if it does not tell even how many there are
    prepare: Callable[[Image.Image], Any] = lambda image: image
    # It has a function from prepared images to scores, or else a network and its preprocessing.
    scores: Callable[[list[Any]], ArrayLike] | None = None
    network: Pretrained | None = None
    preprocessing: Preprocessing | None = None


def from_network(name: str, model: Pretrained, preprocessing: Preprocessing) -> Classifier:
    names = model.class_names or numbered(model.network.num_classes)
    model = dataclasses.replace(model, normalisation=preprocessing.normalisation)
    return Classifier(name, "run in JAX", names, preprocessing.framing, network=model, preprocessing=preprocessing)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def stated_names(config: dict[str, Any], count: int, path: Path) -> tuple[str, ...]:
    """Returns the class names in a config of transformers or timm, or else the classes' numbers."""
    if not (by_number := stated.class_names(config)):
        return numbered(count)
    if not isinstance(by_number, dict) or set(by_number) != set(numbered(count)):
        raise InputError(f"{path} must name the model's {count:,} classes, numbered from 0.")
    return tuple(str(by_number[number]) for number in numbered(count))


def optional(module: str, extra: str, why: str) -> ModuleType:
    """Imports a library that only some models need."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # The second is a torchvision that does not suit PyTorch.
        advice = f"pip install 'vitspur[{extra}]'"
        raise InputError(f"{why}, which cannot be imported ({first_line(error)}). Install it: {advice}") from None
