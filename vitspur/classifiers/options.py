"""These say which model to open and how, and are quick to import."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

ModelLike = str | os.PathLike[str] | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """Each field is the flag of that name, but for the last, which only Python can give."""

    class_map: str = ""
    class_names: str = ""
    resize: str = ""
    crop: str = ""
    filter: str = ""
    mean: str = ""
    std: str = ""
    outputs: str = ""
    head: str = ""
    max_pixel: str = ""
    channel_order: str = ""
    scores_key: str = ""
    architecture: str = ""
    weights_key: str = ""
    base_model: str = ""
    prompt: str = ""
    multi_label: bool = False
    transform: Callable[..., Any] | None = None

    @property
    def flags(self) -> dict[str, str | bool]:
        """Returns those that were given, by name."""
        return {name: value for name, value in vars(self).items() if value and name != "transform"}
