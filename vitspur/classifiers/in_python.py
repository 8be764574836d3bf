"""`--model=file.py:name` names a function of the user's, from a list of Pillow images to their scores."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitspur import user_code
from vitspur.classifiers.cards import Card
from vitspur.classifiers.outside import OutsideModel
from vitspur.errors import InputError


def read(path: Path, name: str) -> OutsideModel:
    return of(user_code.function(path, name, "--model"), f"{path.name}:{name}")


def of(function: Callable[..., Any], name: str = "") -> OutsideModel:
    names = getattr(function, "class_names", None)
    if names is not None and (isinstance(names, str | dict | set) or not hasattr(names, "__len__") or not len(names)):
        raise InputError("The function's class_names must be a list with the name of each of its columns, in order.")
    name = name or getattr(function, "__name__", type(function).__name__)
    listed = None if names is None else tuple(map(str, names))
    return OutsideModel(Card(name, "a Python function", listed, has_names=listed is not None), function)
