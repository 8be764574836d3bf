"""A classifier is a Flax network or a function, with what it needs done to each image."""

import dataclasses
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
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
    outputs: str = ""  # "logits" or "probabilities", if that is known before it runs
    is_repeatable: bool = False  # whether it is known to be in evaluation mode
    has_names: bool = True  # False if its `class_names` only count its outputs
    has_one_output: bool = False  # It is then the logit or probability of the second of two classes.
    bit_depth: int = 0  # of the 16-bit files that it was trained on, if it says


def from_network(name: str, model: Pretrained, preprocessing: Preprocessing) -> Classifier:
    names = model.class_names or numbered(model.network.num_classes)
    model = dataclasses.replace(model, normalisation=preprocessing.normalisation)
    return Classifier(
        name,
        "run in JAX",
        names,
        preprocessing.framing,
        network=_with_two_outputs(model) if len(names) == 1 else model,
        preprocessing=preprocessing,
        outputs="logits",
        is_repeatable=True,
        has_one_output=len(names) == 1,
        bit_depth=model.bit_depth,
    )


def _with_two_outputs(model: Pretrained) -> Pretrained:
    """Puts a logit of 0 before the only one, so that the softmax of both is its sigmoid."""
    head = {name: np.concatenate([np.zeros_like(one), one], axis=-1) for name, one in model.params["head"].items()}
    network = model.network.clone(num_classes=2)
    return dataclasses.replace(model, network=network, params=model.params | {"head": head}, class_names=())


def both_names(positive: str) -> tuple[str, str]:
    """Returns the two classes of a model whose one output has this name."""
    if positive in ("0", "LABEL_0"):
        return "0", "1"
    return f"not {positive}", positive


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def stated_names(config: dict[str, Any], count: int, path: Path) -> tuple[str, ...]:
    """Returns the class names in a config of transformers or timm, or else the classes' numbers."""
    if not (by_number := stated.class_names(config)):
        return numbered(count)
    if count == 1 and len(by_number) == 2:  # A binary model may name the negative class too.
        count = 2
    if not isinstance(by_number, dict) or set(by_number) != set(numbered(count)):
        raise InputError(f"{path} must name the model's {count:,} classes, numbered from 0.")
    return tuple(str(by_number[number]) for number in numbered(count))


def are_names(by_number: Any) -> bool:
    """Tells names from none, and from those that transformers makes up."""
    return any(name != f"LABEL_{number}" for number, name in by_number.items())


def as_stated(found: Classifier, config: dict[str, Any], outputs: int, path: Path) -> Classifier:
    """Returns the classifier with what its config says of its outputs and of its training images."""
    if problem := stated.single_label_problem(config, outputs, path):
        raise InputError(problem)
    return dataclasses.replace(
        found,
        class_names=stated_names(config, outputs, path) if outputs else None,
        has_names=bool(outputs) and are_names(stated.class_names(config)),
        has_one_output=outputs == 1,
        bit_depth=stated.bit_depth(config, path),
    )


def optional(module: str, extra: str, why: str) -> ModuleType:
    """Imports a library that only some models need."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # The second is a torchvision that does not suit PyTorch.
        advice = f"pip install 'vitspur[{extra}]'"
        raise InputError(f"{why}, which cannot be imported ({first_line(error)}). Install it: {advice}") from None
