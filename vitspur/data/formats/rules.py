"""The user's short rules keep a table's rows by value, and give labels or a model's classes other names."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from vitspur.data.formats import names, tables
from vitspur.errors import InputError, first_few

ANYTHING = "*"


class Condition(NamedTuple):
    column: str
    patterns: list[str]
    negated: bool

    def holds(self, cell: str) -> bool:
        return any(matches(pattern, cell) for pattern in self.patterns) != self.negated


def matches(pattern: str, name: str) -> bool:
    """Compares without regard to letter case. A star stands for anything, and no other sign is special."""
    pattern, name = (names.look(names.as_name(text)) for text in (pattern, name))
    return fnmatch.fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def conditions(text: str) -> list[Condition]:
    """Parses `modality=X-ray;view!=L|Axial`."""
    return [
        Condition(left.removesuffix("!").strip(), [value.strip() for value in right.split("|")], left.endswith("!"))
        for left, right in _pairs(text, "data.keep", "modality=X-ray;view=PA|AP")
    ]


def renamings(text: str, key: str) -> list[tuple[str, str]]:
    """Parses `COVID*=covid;*=other`, or reads a CSV with the columns `from` and `to`."""
    path = Path(text).expanduser()
    if text and "=" not in text and tables.kind(path) in tables.SUFFIXES:
        tables.check_file(path, key)
        return [(row.filled("from"), row.cells["to"]) for row in tables.read_rows(path, ["from", "to"])]
    return _pairs(text, key, "puppy=dog;kitten=cat")


def renamed(aliases: Mapping[str, Iterable[str]], rules: list[tuple[str, str]], key: str) -> dict[str, str]:
    """Returns the new name for each name that a rule meets under one of its aliases. The first such rule holds."""
    exact: dict[str, list[str]] = {}
    for name, spellings in aliases.items():
        for spelling in spellings:
            exact.setdefault(names.look(names.as_name(spelling)), []).append(name)
    new_names: dict[str, str] = {}
    idle = []
    for pattern, target in rules:
        if ANYTHING in pattern:
            met = [
                name for name, spellings in aliases.items() if any(matches(pattern, spelling) for spelling in spellings)
            ]
        else:
            met = exact.get(names.look(names.as_name(pattern)), [])
        if not met and pattern != ANYTHING:
            idle.append(pattern)
        for name in met:
            new_names.setdefault(name, names.as_name(target))
    if idle:
        raise InputError(f"{key}: {first_few(idle)} is none of {first_few(list(aliases), 20)}. Check its spelling.")
    return new_names


def _pairs(text: str, key: str, example: str) -> list[tuple[str, str]]:
    """Splits at semicolons. Without any, it splits at the first comma after each equals sign but the last."""
    parts = text.split(";") if ";" in text else re.sub(r"(=[^=,]*),(?=[^=]*=)", r"\1;", text).split(";")
    pairs = [part.split("=") for part in parts if part.strip()]
    if any(len(pair) != 2 or not pair[0].strip() for pair in pairs):
        raise InputError(f"{key} is {text!r}, but must be written as in '{example}'.")
    return [(left.strip(), right.strip()) for left, right in pairs]
