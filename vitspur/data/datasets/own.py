"""The user's own images come from a CSV or from a folder for each class."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from vitspur.config import READER_OPTIONS
from vitspur.data import checking, splitting
from vitspur.data.formats import attributes, class_folders, names, path_table
from vitspur.data.formats.listing import Listing
from vitspur.data.records import Attribute, Record, SkippedRow, Source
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
    unit_column: str = "",
    keep: str = "",
    label_map: str = "",
    skip: Sequence[str] = (),
    bins: int = READER_OPTIONS["bins"],
    join_copies: bool = True,
    needs_training: bool = True,
    needs_images: bool = True,
) -> Source:
    if not source:
        raise InputError("Give your images as --config.data.source=PATH: a CSV, or a folder with one for each class.")
    named = {"path": path_column, "label": label_column, "attribute": attribute_column, "split": split_column}
    listing = Listing(skip)
    always = path_table.required_columns(named | {"attribute": attribute_column * attribute_column.isidentifier()})
    folder, table = path_table.locate(source, "data.source", always)
    if table:
        images = Path(image_folder).expanduser() if image_folder else table.parent
        path_table.fill(listing, table, named, images, unit_column, keep)
    else:
        settings = {f"{role}_column": name for role, name in named.items()} | {"unit_column": unit_column}
        _refuse_table_settings(source, settings | {"image_folder": image_folder, "keep": keep})
        _fill_from_folders(listing, folder, attribute_column == SUBFOLDER, needs_training)
    if label_map:
        listing.map_labels(label_map)
    found = _checked(listing, source, bins, needs_images)

    records = checking.with_copies_marked(found.records) if join_copies else found.records
    given = {record.split for record in records}
    shares = {
        split: share for split, share in (("test", test_share), ("val", val_share)) if split not in given and share
    }
    description, unit_name = found.description, "" if unit_column == path_table.NO_COLUMN else unit_column
    if shares:
        records = splitting.draw_from_train(records, shares, split_seed)
        drawn = " and ".join(f"{split} ({share:.0%})" for split, share in shares.items())
        description += f", with {drawn} drawn from each training group (data.split_seed={split_seed})"
        description += f", each {unit_name} in one split" * bool(unit_name)
    return dataclasses.replace(found, records=records, description=description, unit_name=unit_name)


def _refuse_table_settings(source: str, settings: dict[str, str]) -> None:
    for key, value in settings.items():
        if value and not (key == "attribute_column" and value in (SUBFOLDER, path_table.NO_COLUMN)):
            raise InputError(f"data.{key} is set, but {source} holds no table with such columns. Name the CSV itself.")


def _fill_from_folders(listing: Listing, folder: Path, by_subfolder: bool, needs_training: bool) -> None:
    listing.attributes = {SUBFOLDER: [attributes.Part(SUBFOLDER, bins=0)]} if by_subfolder else {}
    # macOS stores é as e and an accent.
    listing.entries = [
        entry._replace(label=normalize("NFC", entry.label), cells={SUBFOLDER: normalize("NFC", entry.attribute)})
        for entry in class_folders.read(folder, by_subfolder, needs_training)
    ]


def _checked(listing: Listing, source: str, bins: int, needs_images: bool) -> Source:
    """Numbers the names, or refuses the source with all its faults. Other images are checked when they are stored."""
    if "unreadable" in listing.skip:
        listing.check_images(decode=True)
    entries, faults = listing.entries, listing.faults
    cells = {column: [entry.cells[column] for entry in entries] for column in attributes.columns_of(listing.attributes)}
    for column in [column for column, texts in cells.items() if texts and not any(texts)]:
        faults.add(f"data.source: the column {column} is empty in every row. Name another.")
    classes = names.numbered("classes", (entry.label for entry in entries), "data.source", faults)
    columns, warnings = (
        attributes.build(listing.attributes, cells, bins, "data.source", faults) if entries else ([], [])
    )
    if faults and needs_images and "unreadable" not in listing.skip:
        listing.check_images(decode=len(entries) <= checking.DECODED_BEFORE_REFUSING)
    faults.refuse(source)
    if not entries:
        raise InputError(f"data.source: no row of {source} is left. {_summary(listing.skipped)}")
    if len(classes) < 2:
        raise InputError(f"data.source: {source} has only the class {next(iter(classes))}. It needs two or more.")
    for values in [column.values for column in columns] or [("",)]:
        names.check_groups(classes, values, "data.source")

    codes = list(zip(*(column.codes.tolist() for column in columns), strict=True)) or [()] * len(entries)
    records = [
        Record(entry.id, entry.image, classes[entry.label], row[0] if row else 0, entry.split, row, entry.unit)
        for entry, row in zip(entries, codes, strict=True)
    ]
    guessed = bool(columns) and any(entry.model_labelled for entry in entries)
    first = columns[0] if columns else Attribute("attribute", ("",))
    return Source(
        records,
        tuple(classes),
        first.values,
        first.name,
        official=False,
        description="your own images" + ", with a model-labelled attribute" * guessed,
        model_labelled=guessed,
        suspects=tuple(Attribute(column.name, column.values, guessed) for column in columns),
        warnings=[*[_summary(listing.skipped)] * bool(listing.skipped), *listing.warnings, *warnings],
        skipped=sorted(listing.skipped),
    )


def _summary(skipped: Sequence[SkippedRow]) -> str:
    counts = collections.Counter(row.reason.partition(":")[0] for row in skipped)
    kinds = ", ".join(f"{count:,} {'by ' * kind.startswith('data.')}{kind}" for kind, count in counts.items())
    return f"Rows left out: {kinds}. A run or an audit lists them in skipped_rows.csv."
