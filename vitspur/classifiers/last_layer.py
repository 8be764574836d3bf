"""A model that ends in a linear layer can be repaired: its features are kept, and that layer can be replaced."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from vitspur.stats.heads import Head


class NoLastLayerError(Exception):
    """The message completes "it cannot be repaired, as ..."."""


class Origin(NamedTuple):
    """Says in what form a model came, which is the form in which a repair hands it back."""

    form: Literal["onnx", "state_dict", "module", "library", "export"]
    path: Path | None  # the file, or the folder. A run, a module and a model that goes by its name, have none.
    name: str = ""  # an export's `model.name`
    run: Mapping[str, Any] | None = None  # and what its config says of its run


@dataclasses.dataclass(frozen=True)
class LastLayer:
    head: Head  # with a column for each of the model's own outputs
    has_bias: bool = True


@dataclasses.dataclass(frozen=True)
class Tap:
    """Catches the last layer's input as the model runs in its own library."""

    caught: list[np.ndarray]  # by each call of the model, until the reader clears it
    key: Callable[[], str]  # of the weights and the preprocessing, for the cache; or nothing
