"""Each format describes its images as a catalogue, which then reads like a table."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vitspur.data.formats import sheets, split_names, tables
from vitspur.data.formats.packed import File
from vitspur.errors import InputError, first_few


class Item(NamedTuple):
    id: str
    image: File
    origin: Path  # the file that lists it
    cells: Mapping[str, str]  # by heading. A list is in JSON.
    split: str  # as the source spells it, or nothing


@dataclasses.dataclass(frozen=True)
class Catalogue:
    description: str
    columns: Collection[str]
    label_column: str  # unless the user names another; empty if there is no telling
    items: Callable[[Sequence[str]], Iterable[Item]]  # with the cells of these columns, at least
    lists: Collection[str] = ()  # the columns that hold several values an image
    numbering: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # of a column's classes
    warnings: Sequence[str] = ()


def cells_of(fields: Mapping[str, Any]) -> dict[str, str]:
    """Returns a JSON object's values by heading, less any further objects."""
    return {
        tables.heading(name): as_list(value) if isinstance(value, list) else sheets.as_cell(value).strip()
        for name, value in fields.items()
        if not isinstance(value, dict)
    }


def as_list(values: Iterable[Any]) -> str:
    return json.dumps([sheets.as_cell(value) for value in values])


def columns_of(items: Iterable[Item]) -> list[str]:
    return list(dict.fromkeys(name for item in items for name in item.cells))


def split_of(path: Path, root: Path) -> str:
    """Returns what names the file's split: its own name less a shard's number, or else a folder's up to `root`."""
    name = re.sub(r"([-_.]\d+(-of-\d+)?(-[0-9a-f]{16})?)?(\.tar)?\.\w+$", "", path.name)
    above = [root.absolute().name, *path.relative_to(root).parent.parts]
    return next(filter(split_names.of, [name, *reversed(above)]), "")


def check_one_dataset(paths: Sequence[Path], root: Path) -> None:
    """Refuses shards whose folders differ in more than their split, as the hub's configurations do."""
    places = {
        Path(*(part for part in path.relative_to(root).parent.parts if not split_names.of(part))) for path in paths
    }
    if len(places) > 1:
        listed = first_few(sorted(str(root / place) for place in places))
        raise InputError(f"data.source holds several datasets ({listed}). Name the folder of the one you mean.")


def relative_name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()
