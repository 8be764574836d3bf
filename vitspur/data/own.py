"""The user's own images, from a CSV or from a folder for each class."""

from collections.abc import Iterable
from pathlib import Path
from unicodedata import category, normalize

from vitspur.data import class_folders, path_table, splitting
from vitspur.data.records import Entry, Record, Source
from vitspur.errors import InputError

# As `data.attribute_column`, for folders: the level below the classes.
SUBFOLDER = "subfolder"
MAX_GROUPS = 100_000
# Evaluation counts images by class, attribute value and predicted class.
MAX_CONFUSION_CELLS = 100_000_000


def read(
    source: str,
    *,
    path_column: str,
    label_column: str,
    attribute_column: str,
    split_column: str,
    image_folder: str,
    split_seed: int,
    val_share: float,
    test_share: float,
) -> Source:
    if not source:
        raise InputError("Give your images as --config.data.source=PATH: a CSV, or a folder with one for each class.")
    named = {"path": path_column, "label": label_column, "attribute": attribute_column, "split": split_column}
    # macOS stores é as e and an accent.
    entries = [
        entry._replace(label=normalize("NFC", entry.label), attribute=normalize("NFC", entry.attribute))
        for entry in _read_entries(source, named, image_folder)
    ]

    classes = _names("classes", (entry.label for entry in entries))
    attributes = _names("attribute values", (entry.attribute for entry in entries))
    _check_groups(source, classes, attributes)
    records = [Record(e.id, e.image, classes[e.label], attributes[e.attribute], e.split) for e in entries]

    given = {record.split for record in records}
    shares = {
        split: share for split, share in (("test", test_share), ("val", val_share)) if split not in given and share
    }
    description = "your own images"
    if shares:
        records = splitting.draw_from_train(records, shares, split_seed)
        drawn = " and ".join(f"{split} ({share:.0%})" for split, share in shares.items())
        description += f", with {drawn} drawn from each training group (data.split_seed={split_seed})"
    attribute_name = "attribute" if attribute_column in ("", path_table.NO_COLUMN) else attribute_column
    return Source(records, tuple(classes), tuple(attributes), attribute_name, official=False, description=description)


def _read_entries(source: str, named: dict[str, str], image_folder: str) -> list[Entry]:
    folder, table = path_table.locate(source, "data.source", path_table.required_columns(named))
    if table:
        return path_table.read(table, named, Path(image_folder).expanduser() if image_folder else table.parent)

    for_tables = {f"{role}_column": name for role, name in named.items()} | {"image_folder": image_folder}
    for key, value in for_tables.items():
        if value and not (key == "attribute_column" and value in (SUBFOLDER, path_table.NO_COLUMN)):
            raise InputError(f"data.{key} is set, but {source} holds no table with such columns. Name the CSV itself.")
    return class_folders.read(folder, subfolder_is_attribute=named["attribute"] == SUBFOLDER)


def _names(kind: str, values: Iterable[str]) -> dict[str, int]:
    """Each name's number: whole numbers first, by value, then the rest alphabetically."""
    names = sorted(set(values), key=lambda name: (not name.isdecimal(), name.isdecimal() and len(name), name))
    seen: dict[str, str] = {}
    for name in names:
        if name != name.strip() or any(category(letter) in ("Cc", "Zl", "Zp") for letter in name):
            raise InputError(
                f"data.source: among the {kind}, {name!r} has a line break, a control character or a stray space. "
                "Remove it."
            )
        look = " ".join(normalize("NFKC", name).casefold().split())
        if seen.setdefault(look, name) != name:
            raise InputError(
                f"data.source: the {kind} {seen[look]!r} and {name!r} differ only in letter case, spacing or "
                "encoding. Spell them alike, or further apart."
            )
    return {name: number for number, name in enumerate(names)}


def _check_groups(source: str, classes: dict[str, int], attributes: dict[str, int]) -> None:
    if len(classes) < 2:
        raise InputError(f"data.source: {source} has only the class {next(iter(classes))}. It needs two or more.")
    groups = len(classes) * len(attributes)
    if groups > MAX_GROUPS or groups * len(classes) > MAX_CONFUSION_CELLS:
        raise InputError(
            f"data.source: {len(classes):,} classes and {len(attributes):,} attribute values are over the limit of "
            f"{MAX_GROUPS:,} groups, or of {MAX_CONFUSION_CELLS:,} for groups times classes. Check the columns."
        )
    if len({f"{label}/{attribute}" for label in classes for attribute in attributes}) < groups:
        raise InputError("data.source: two groups would have one name, class/attribute. Take / out of the names.")
