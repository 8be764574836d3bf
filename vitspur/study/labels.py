"""A study's keys and rows are named for its readers."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.report import titles

# The keys whose values speak for themselves.
HEADINGS = {"model.name": "model", "data.name": "dataset", "train.optimizer": "optimiser", "method": "method"}
OPTIMIZERS = {"sgd": "SGD", "adamw": "AdamW"}


def heading(key: str) -> str:
    return HEADINGS.get(key, key)


def of_key(key: str) -> str:
    """Returns a config key in words, as "learning rate"."""
    return HEADINGS.get(key) or key.rpartition(".")[2].replace("_", " ")


def of_value(value: Any) -> str:
    if isinstance(value, tuple):
        return "+".join(map(str, value)) or "none"
    return str(value)


def in_print(column: str, value: str) -> str:
    """Returns a value under a heading as a paper would write it."""
    if column in ("model", "minus"):
        return titles.of_model(value)
    return OPTIMIZERS.get(value, value) if column == "optimiser" else value


def of_rows(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Names each row by the keys that tell the rows apart, or else by its model."""
    differing = [key for key in rows[0] if len({row[key] for row in rows}) > 1] or ["model.name"]
    return [", ".join(_of_setting(key, row[key]) for key in differing) for row in rows]


def listed(names: Sequence[str]) -> str:
    return " and ".join(f"({name})" if "," in name else name for name in names)


def _of_setting(key: str, value: Any) -> str:
    return in_print(HEADINGS[key], str(value)) if key in HEADINGS else f"{of_key(key)} {of_value(value)}"
