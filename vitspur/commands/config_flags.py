"""`--config=FILE --config.a.b=V` becomes a checked ConfigDict.

The flags are those of ml_collections.config_flags, which itself reads `a,b` as a tuple
of one string and answers a misspelt key with a traceback.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from vitspur import config_files
from vitspur.config import check_key, defaults, flatten, update, validate
from vitspur.errors import InputError

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def load(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    config = config_files.of_a_run(name)
    update(config, {key: parse(key, text) for key, text in overrides.items()})
    validate(config)
    return config.lock()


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
