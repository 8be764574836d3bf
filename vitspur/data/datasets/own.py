"""The user's own images come from tables or from a folder for each class."""

import collections
import dataclasses
from collections.abc import Sequence

from vitspur.config import READER_OPTIONS
from vitspur.data import checking, copies, splitting
from vitspur.data.formats import attributes, names, sources, tables, units
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.request import Request
from vitspur.data.records import Attribute, Record, SkippedRow, Source
from vitspur.errors import InputError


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
    infer_layout: bool = True,
    lenient: bool = False,
) -> Source:
    named = {"path": path_column, "label": label_column, "attribute": attribute_column, "split": split_column}
    request = Request(named, image_folder, unit_column, keep, infer_layout, needs_training, needs_images, lenient)
    listing = listed(source, request, skip)
    if label_map:
        listing.map_labels(label_map, lenient)
    checked = as_source(listing, source, bins, request)
    records = copies.marked(checked.records, only_equal_files=lenient) if join_copies else checked.records
    return splitting.with_drawn_splits(dataclasses.replace(checked, records=records), val_share, test_share, split_seed)


def listed(source: str, request: Request, skip: Sequence[str]) -> Listing:
    if not source:
        raise InputError("Give your images as --config.data.source=PATH: a CSV, or a folder with one for each class.")
    listing = Listing(skip)
    sources.fill(listing, source, request)
    return listing


def as_source(listing: Listing, source: str, bins: int, request: Request) -> Source:
    if not request.lenient:
        _hide_ids(listing)
    return dataclasses.replace(_checked(listing, source, bins, request.needs_images), unit_name=listing.unit_column)


def _hide_ids(listing: Listing) -> None:
    """Renames the values of an attribute that are people's or units' ids, since a report shows every group's name."""
    for column in attributes.columns_of(listing.attributes):
        cells = [entry.cells[column] for entry in listing.entries]
        heading = tables.heading(column)
        if heading == tables.heading(listing.unit_column) or units.holds_people(heading, cells):
            renamed = units.pseudonyms(column, cells)
            listing.entries = [
                entry._replace(cells={**entry.cells, column: renamed.get(cell, cell)})
                for entry, cell in zip(listing.entries, cells, strict=True)
            ]
            listing.warnings.append(
                f"The values of {column} are ids, so they are numbered instead. "
                "analyses/attributes_test.csv has each image's number."
            )


def _checked(listing: Listing, source: str, bins: int, needs_images: bool) -> Source:
    """Numbers the names, or refuses the source with all its faults. Other images are checked when they are stored."""
    if "unreadable" in listing.skip:
        listing.check_images(decode=True)
    entries = listing.entries
    faults = listing.faults
    cells = {column: [entry.cells[column] for entry in entries] for column in attributes.columns_of(listing.attributes)}
    for column in [column for column, texts in cells.items() if texts and not any(texts)]:
        faults.add(f"data.source: the column {column} is empty in every row. Name another.")
    classes = names.numbered("classes", (entry.label for entry in entries), "data.source", faults)
    if classes.keys() <= set(listing.numbering):
        in_order = [name for name in dict.fromkeys(listing.numbering) if name in classes]
        classes = {name: number for number, name in enumerate(in_order)}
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
    left_out = [_summary(listing.skipped)] if listing.skipped else []
    first = columns[0] if columns else Attribute("attribute", ("",))
    return Source(
        records,
        tuple(classes),
        first.values,
        first.name,
        official=False,
        description="your own images, with a model-labelled attribute" if guessed else "your own images",
        model_labelled=guessed,
        suspects=tuple(Attribute(column.name, column.values, guessed) for column in columns),
        warnings=[*left_out, *listing.warnings, *warnings],
        skipped=sorted(listing.skipped),
        reading=listing.reading,
    )


def _summary(skipped: Sequence[SkippedRow]) -> str:
    counts = collections.Counter(row.reason.partition(":")[0] for row in skipped)
    kinds = [
        f"{count:,} by {kind}" if kind.startswith("data.") else f"{count:,} {kind}" for kind, count in counts.items()
    ]
    return f"Rows left out: {', '.join(kinds)}. A run or an audit lists them in skipped_rows.csv."
