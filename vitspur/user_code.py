"""`file.py:name` names a function in a file of the user's."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitspur.errors import InputError, first_line, suggest


def function(path: Path, name: str, option: str) -> Callable[..., Any]:
    """Runs the file, and returns its function. `option` is the flag or key that named it."""
    if not path.is_file():
        raise InputError(f"{option}: there is no file {path}.")
    file = str(path.absolute())
    spec = importlib.util.spec_from_file_location(f"_vitspur_user_{path.stem}", file)
    assert spec and spec.loader, "its name ends in .py"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))  # As for a script, which imports its neighbours.
    try:
        # Not the loader, which would leave a __pycache__ beside the user's file.
        exec(compile(path.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:  # The user's own code, which may raise anything.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"{option}: {place}: {type(error).__name__}: {first_line(error)}") from None
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{option}: {path} has no function {name!r}. Write {path}:NAME. {suggest(name, functions)}")
    return found
