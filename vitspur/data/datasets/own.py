"""The user's own images come from a CSV or from a folder for each class."""

from pathlib import Path
from unicodedata import normalize

from vitspur.data import splitting
from vitspur.data.formats import class_folders, names, path_table
from vitspur.data.records import Entry, Record, Source
from vitspur.errors import InputError

# As `data.attribute_column`, for folders: the level below the classes.
SUBFOLDER = "subfolder"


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

    classes = names.numbered("classes", (entry.label for entry in entries), "data.source")
    attributes = names.numbered("attribute values", (entry.attribute for entry in entries), "data.source")
    if len(classes) < 2:
        raise InputError(f"data.source: {source} has only the class {next(iter(classes))}. It needs two or more.")
    names.check_groups(classes, attributes, "data.source")
    records = [Record(e.id, e.image, classes[e.label], attributes[e.attribute], e.split) for e in entries]

    given = {record.split for record in records}
    shares = {
        split: share for split, share in (("test", test_share), ("val", val_share)) if split not in given and share
    }
    model_labelled = any(entry.model_labelled and entry.attribute for entry in entries)
    description = "your own images" + ", with a model-labelled attribute" * model_labelled
    if shares:
        records = splitting.draw_from_train(records, shares, split_seed)
        drawn = " and ".join(f"{split} ({share:.0%})" for split, share in shares.items())
        description += f", with {drawn} drawn from each training group (data.split_seed={split_seed})"
    attribute_name = "attribute" if attribute_column in ("", path_table.NO_COLUMN) else attribute_column
    return Source(
        records, tuple(classes), tuple(attributes), attribute_name, False, description, model_labelled=model_labelled
    )


def _read_entries(source: str, named: dict[str, str], image_folder: str) -> list[Entry]:
    folder, table = path_table.locate(source, "data.source", path_table.required_columns(named))
    if table:
        return path_table.read(table, named, Path(image_folder).expanduser() if image_folder else table.parent)

    for_tables = {f"{role}_column": name for role, name in named.items()} | {"image_folder": image_folder}
    for key, value in for_tables.items():
        if value and not (key == "attribute_column" and value in (SUBFOLDER, path_table.NO_COLUMN)):
            raise InputError(f"data.{key} is set, but {source} holds no table with such columns. Name the CSV itself.")
    return class_folders.read(folder, subfolder_is_attribute=named["attribute"] == SUBFOLDER)
