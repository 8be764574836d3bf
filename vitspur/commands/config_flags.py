"""`--config=FILE --config.a.b=V` becomes a checked ConfigDict.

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

from vitspur import configs
from vitspur.config import check_key, defaults, flatten, update, validate
from vitspur.errors import InputError, suggest

log = logging.getLogger(__name__)

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def shipped_configs(subfolder: str = "") -> dict[str, Path]:
    return {path.stem: path for path in sorted((configs.FOLDER / subfolder).glob("*.py")) if path.stem != "common"}


def load(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    config = get_config(find(name, shipped_configs()))
    if not isinstance(config, ConfigDict):
        raise InputError(
            f"--config: {name} must define get_config(), returning an ml_collections.ConfigDict. "
            "A Study goes to `vitspur study`."
        )
    update(config, {key: parse(key, text) for key, text in overrides.items()})
    validate(config)
    return config.lock()


def find(name: str, shipped: Mapping[str, Path]) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent.as_posix() in (".", "configs", "studies", "configs/studies"):
        if name != path.stem:
            log.info("There is no file %s here, so using the shipped config %s.", name, path.stem)
        return shipped[path.stem]
    raise InputError(f"--config: {name} is neither a file nor a shipped config. {suggest(path.stem, shipped)}")


def get_config(path: Path) -> object:
    """Returns the result of the file's `get_config`, or None if it has no such function."""
    try:
        return runpy.run_path(str(path)).get("get_config", lambda: None)()
    except Exception as error:  # The user's own code, which may raise anything.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"--config: {place}: {type(error).__name__}: {error}") from None


def parse(key: str, text: str) -> Any:
    """Returns the text of a flag, as the type that its key has."""
    check_key(key)
    default = flatten(defaults())[key]
    if not isinstance(default, tuple):
        return parse_as(key, text, default)
    return tuple(parse_as(key, item, 0 if key == "eval.attention_distances" else "") for item in split(text))


def split(text: str) -> list[str]:
    items = (item.strip(" '\"") for item in text.strip().strip("()[]").split(","))
    return [item for item in items if item]


def parse_as(key: str, text: str, default: Any) -> Any:
    if isinstance(default, bool):
        if text.lower() not in BOOLEANS:
            raise InputError(f"--config.{key} must be True or False, not {text!r}.")
        return BOOLEANS[text.lower()]
    try:
        return type(default)(text)
    except ValueError:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"--config.{key} must be {kind}, not {text!r}.") from None
