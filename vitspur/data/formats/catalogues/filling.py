"""A catalogue's items are listed as a table's rows are, under the same settings."""

import collections
from collections.abc import Sequence

from vitspur.data.formats import attributes, label_sets, path_table, rules, split_names, tables, units
from vitspur.data.formats.catalogues.base import Catalogue, Item
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.names import as_name, as_unit
from vitspur.data.formats.request import Request
from vitspur.data.records import Entry, SkippedRow
from vitspur.errors import InputError, first_few, suggest


def fill(listing: Listing, catalogue: Catalogue, request: Request) -> None:
    def has(column: str) -> bool:
        return tables.heading(column) in catalogue.columns

    def column_for(role: str) -> str:
        named = request.named[role]
        return "" if named == NO_COLUMN else named or (role if has(role) else "")

    labels = _label_columns(catalogue, request)
    attribute = column_for("attribute")
    listing.attributes = attributes.parse(attribute, has) if attribute else {}
    of_attributes = attributes.columns_of(listing.attributes)
    split_column = column_for("split")
    unit = "" if request.unit_column == NO_COLUMN else request.unit_column
    conditions = rules.conditions(request.keep)
    wanted = [*labels, *of_attributes, *filter(None, [split_column, unit]), *(each.column for each in conditions)]
    for column in wanted:
        if not has(column):
            raise InputError(f"data.source has no column {column}. {suggest(column, sorted(catalogue.columns))}")
    unused = sorted(set(catalogue.columns) - set(map(tables.heading, wanted)) - set(catalogue.lists))
    likely_units = [] if request.unit_column else units.likely_columns(unused)
    wanted += likely_units

    items = list(catalogue.items(list(dict.fromkeys(map(tables.heading, wanted)))))
    rows = [
        tables.Row(item.origin, line, {"": item.id, **{key: item.cells.get(tables.heading(key), "") for key in wanted}})
        for line, item in enumerate(items, start=1)
    ]
    rows = path_table.kept(listing, rows, conditions, "")
    if likely_units and rows:
        unit, on_units = units.chosen(rows, likely_units, "data.unit_column")
        listing.warnings += on_units
    if split_column:
        path_table.check_split_column(rows, split_column)

    entries = []
    for row in rows:
        item = items[row.line - 1]
        split, split_name = _split(listing, item, row, split_column)
        cells = {column: as_name(row.cells[column]) for column in of_attributes}
        entry = Entry(
            item.id, item.image, "", next(iter(cells.values()), ""), split, cells=cells, split_name=split_name
        )
        marks = tuple(row.cells[column] for column in labels)
        entries.append(entry._replace(unit=as_unit(row.cells[unit]) if unit else "", marks=marks))
    if request.named["split"] == NO_COLUMN:
        entries = [entry._replace(split="train") for entry in entries]
    entries = _in_known_splits(listing, entries)
    has_lists = tables.heading(labels[0]) in catalogue.lists
    if has_lists:
        entries = label_sets.with_plain_lists(entries)
    entries = _in_labelled_splits(listing, entries)
    if request.labels is None:
        entries = _with_one_label(listing, entries, has_lists)
    if request.named["split"] == NO_COLUMN:
        entries = [entry._replace(split_name="") for entry in entries]

    listing.entries = path_table.each_once(listing, entries)
    listing.label_columns = labels
    listing.numbering = catalogue.numbering.get(tables.heading(labels[0]), ())
    listing.unit_column = unit
    listing.warnings += [*catalogue.warnings, *(units.empty([entry.unit for entry in entries], unit) if unit else [])]
    listing.reading = f"{catalogue.description}, classes from {first_few(labels)}"
    listing.keep_splits_apart()


def _label_columns(catalogue: Catalogue, request: Request) -> list[str]:
    named = request.named["label"]
    if request.labels is not None:
        given = [name.strip() for name in named.split(",")] if named else []
        if several := given or label_sets.columns_named_after(request.labels, sorted(catalogue.columns)):
            return several
    if not (named or catalogue.label_column):
        offered = first_few(sorted(catalogue.columns), 12) or "nothing but images"
        raise InputError(f"data.source: {catalogue.description} has {offered}. Name the label as data.label_column.")
    return [named or catalogue.label_column]


def _split(listing: Listing, item: Item, row: tables.Row, column: str) -> tuple[str, str]:
    """Returns the item's split, or nothing, and its name. As among tables, a column divides only training files."""
    split = split_names.of(item.split)
    if column and split in ("", "train"):
        cell = row.cells[column]
        return path_table.split_in(listing, row, column, infers=True), cell if split_names.of(cell) else ""
    return split, item.split


def _in_known_splits(listing: Listing, entries: Sequence[Entry]) -> list[Entry]:
    """Beside files that name their split, one that does not may be anything, such as SVHN's extra images."""
    unknown = [entry for entry in entries if not entry.split]
    if len(unknown) == len(entries):
        return [entry._replace(split="train") for entry in entries]
    listing.skipped += [SkippedRow(0, entry.id, "in no split: its file is not train, val or test") for entry in unknown]
    return [entry for entry in entries if entry.split]


def _in_labelled_splits(listing: Listing, entries: list[Entry]) -> list[Entry]:
    """Leaves out a split whose labels are all withheld, as a benchmark's test split often has them."""
    labelled = {entry.split_name for entry in entries if set(entry.marks) - {"", label_sets.NO_LABELS}}
    withheld = collections.Counter(entry.split_name for entry in entries if entry.split_name not in labelled)
    if not labelled:
        return entries
    listing.warnings += [f"The {count:,} images of {name} have no labels." for name, count in withheld.items()]
    listing.skipped += [
        SkippedRow(0, entry.id, f"unlabelled: all of {entry.split_name} is")
        for entry in entries
        if entry.split_name in withheld
    ]
    return [entry for entry in entries if entry.split_name in labelled]


def _with_one_label(listing: Listing, entries: Sequence[Entry], has_lists: bool) -> list[Entry]:
    labelled = []
    for entry in entries:
        labels = label_sets.listed(entry.marks[0]) if has_lists else list(filter(None, entry.marks))
        if len(labels) == 1:
            labelled.append(entry._replace(label=as_name(labels[0])))
        elif labels:
            row = SkippedRow(0, entry.id, f"it has the labels {first_few(labels)}")
            advice = f"{label_sets.IF_SEVERAL} Otherwise give each image one"
            listing.fault("unlabelled", row, f"{entry.image} has the labels {first_few(labels)}.", advice)
        else:
            row = SkippedRow(0, entry.id, "it has no label")
            listing.fault("unlabelled", row, f"{entry.image} has no label.", "Give it one")
    return labelled
