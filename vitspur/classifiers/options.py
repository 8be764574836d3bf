"""These say which model to open and how, and are quick to import."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

ModelLike = str | os.PathLike[str] | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """Each field is the text of the flag of that name."""

    class_map: str = ""
    class_names: str = ""
    resize: str = ""
    crop: str = ""
    filter: str = ""
    mean: str = ""
    std: str = ""
    outputs: str = ""
    head: str = ""
