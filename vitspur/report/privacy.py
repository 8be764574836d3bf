"""A report may be sent to anyone, so it names no image, no unit and no place on the machine."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vitspur.data.formats import tables
from vitspur.data.records import Record
from vitspur.display.gallery import Gallery
from vitspur.errors import without_folders

NUMBERS_FILE = "images.csv"
# These settings may be a path. Others, such as class names, may have a slash of their own.
PATH_SETTING = re.compile(
    r"model(\.name)?|base_model|predictions|review|output|refit\.groups|.*weights|train\.loss"
    r"|data\.(source|image_folder|pairs|ood|masks|augmentation)"
)


def numbers(records: Sequence[Record], galleries: Iterable[Gallery]) -> dict[str, int]:
    """Numbers the held-out images, and then any others that are shown."""
    held_out = [record.id for record in records if record.split != "train"]
    shown = [name for gallery in galleries for tile in (*gallery.tiles, *gallery.ordinary) for name in tile.ids]
    return {name: number for number, name in enumerate(dict.fromkeys([*held_out, *shown]), start=1)}


def numbers_table(numbered: Mapping[str, int]) -> str:
    return tables.render(["number", "id"], ([number, name] for name, number in numbered.items()))


def setting(key: str, value: Any) -> str:
    text = str(value)
    if key == "data.keep":  # Its values may be ids.
        return re.sub(r"=[^;]*", "=…", text)
    is_file_of_rules = key in ("class_map", "data.label_map") and "=" not in text
    return without_folders(text) if PATH_SETTING.fullmatch(key) or is_file_of_rules else text
