"""From `--config=FILE --config.a.b=V` to a checked ConfigDict.

The flags are those of ml_collections.config_flags, which itself reads `a,b` as a tuple
of one string and answers a misspelt key with a traceback.
"""

import logging
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import vitspur
from vitspur.config import check_key, defaults, fill_in, flatten, validate
from vitspur.errors import InputError, suggest

log = logging.getLogger(__name__)

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def shipped_configs() -> dict[str, Path]:
    package = Path(vitspur.__file__).parent
    # Inside the package once installed, beside it in a clone.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    config = _run(_find(name))
    fill_in(config)
    for key, text in overrides.items():
        check_key(key)
        value = _parse(key, text, flatten(defaults())[key])
        if key in flatten(config):  # `validate` reports a key that the file lacks.
            with config.ignore_type():
                config.update_from_flattened_dict({key: value})
    validate(config)
    return config.lock()


def _find(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent in (Path(), Path("configs")):
        if name != path.stem:
            log.info("There is no file %s here, so using the shipped config %s.", name, path.stem)
        return shipped[path.stem]
    raise InputError(f"--config: {name} is neither a file nor a shipped config. {suggest(path.stem, shipped)}")


def _run(path: Path) -> ConfigDict:
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if get_config else None
    except Exception as error:  # The user's own code, which may raise anything.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"--config: {place}: {type(error).__name__}: {error}") from None
    if not isinstance(config, ConfigDict):
        raise InputError(f"--config: {path} must define get_config(), returning an ml_collections.ConfigDict.")
    return config


def _parse(key: str, text: str, default: Any) -> Any:
    if isinstance(default, tuple):
        items = (item.strip(" '\"") for item in text.strip().strip("()[]").split(","))
        return tuple(item for item in items if item)
    if isinstance(default, bool):
        if text.lower() not in BOOLEANS:
            raise InputError(f"--config.{key} must be True or False, not {text!r}.")
        return BOOLEANS[text.lower()]
    try:
        return type(default)(text)
    except ValueError:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"--config.{key} must be {kind}, not {text!r}.") from None
