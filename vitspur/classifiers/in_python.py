"""`--model=file.py:name` names a function of the user's, from a list of Pillow images to their scores."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitspur.classifiers.cards import Card
from vitspur.classifiers.outside import OutsideModel
from vitspur.errors import InputError, first_line, suggest


def read(path: Path, name: str) -> OutsideModel:
    if not path.is_file():
        raise InputError(f"--model: there is no file {path}.")
    spec = importlib.util.spec_from_file_location(f"_vitspur_model_{path.stem}", path)
    assert spec and spec.loader, "its name ends in .py"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))  # As for a script, which imports its neighbours.
    try:
        # Not the loader, which would leave a __pycache__ beside the user's file.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:  # The user's own code, which may raise anything.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"--model: {place}: {type(error).__name__}: {first_line(error)}") from None
    if not callable(function := getattr(module, name, None)):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"--model: {path} has no function {name!r}. Write {path}:NAME. {suggest(name, functions)}")
    return of(function, f"{path.name}:{name}")


def of(function: Callable[..., Any], name: str = "") -> OutsideModel:
    names = getattr(function, "class_names", None)
    if names is not None and (isinstance(names, str | dict | set) or not hasattr(names, "__len__") or not len(names)):
        raise InputError("The function's class_names must be a list with the name of each of its columns, in order.")
    name = name or getattr(function, "__name__", type(function).__name__)
    listed = None if names is None else tuple(map(str, names))
    return OutsideModel(Card(name, "a Python function", listed, has_names=listed is not None), function)
