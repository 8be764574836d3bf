"""A config is a Python file with `get_config()`: the user's, or one that is shipped."""

import logging
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from vitspur import configs
from vitspur.errors import InputError, suggest

log = logging.getLogger(__name__)


def shipped_configs(subfolder: str = "") -> dict[str, Path]:
    return {path.stem: path for path in sorted((configs.FOLDER / subfolder).glob("*.py")) if path.stem != "common"}


def of_a_run(name: str) -> ConfigDict:
    config = get_config(find(name, shipped_configs()))
    if not isinstance(config, ConfigDict):
        raise InputError(
            f"--config: {name} must define get_config(), returning an ml_collections.ConfigDict. "
            "A Study goes to `vitspur study`."
        )
    return config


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
