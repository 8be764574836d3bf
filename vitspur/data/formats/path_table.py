"""A path table lists images with their classes, and perhaps their attributes and splits."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitspur.data.formats import attributes, columns, label_sets, names, rules, split_names, tables, units
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.layouts import Layout
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.names import as_name, as_unit
from vitspur.data.records import SPLIT_NAMES, SPLITS, Entry, SkippedRow
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

REQUIRED = ("path", "label")


def required_columns(named: dict[str, str]) -> list[str]:
    """Returns the columns that must be there, given the user's name, if any, for path, label, attribute and split."""
    return [name or role for role, name in named.items() if (name and name != NO_COLUMN) or role in REQUIRED]


def read(path: Path, named: dict[str, str], image_folder: Path) -> list[Entry]:
    listing = Listing()
    fill(listing, Layout(path.parent, {path: ""}, named), image_folder)
    listing.faults.refuse(path)
    return listing.entries


def fill(
    listing: Listing,
    layout: Layout,
    image_folder: Path | None,
    unit_column: str = "",
    keep: str = "",
    is_multi_label: bool = False,
) -> None:
    """Lists the rows that `keep` lets through. A faulty row stops nothing yet."""
    named = layout.named
    path = next(iter(layout.tables))
    roles = {role: name or role for role, name in named.items() if name != NO_COLUMN or role in REQUIRED}
    attribute = roles.pop("attribute", "")
    conditions = rules.conditions(keep)
    wanted = attributes.parse(attribute, lambda name: tables.has_columns(path, [name])) if attribute else {}
    unit = "" if unit_column == NO_COLUMN else unit_column
    labels = _label_columns(path, roles.pop("label"))
    used = [
        *roles.items(),
        *(("label", column) for column in labels),
        *(("attribute", column) for column in attributes.columns_of(wanted)),
    ]
    if len({tables.heading(column) for _, column in used}) < len(used):
        listed = ", ".join(f"{role} from {column}" for role, column in used)
        raise InputError(f"One column cannot serve twice, but the config reads {listed}. Check data.*_column.")
    required = [column for role, column in used if named[role] or role in REQUIRED]
    required += [*filter(None, [unit]), *(condition.column for condition in conditions)]
    try:
        header, *_ = (tables.read_header(table, list(dict.fromkeys(required))) for table in layout.tables)
    except tables.MissingColumnError as error:
        advice = "" if is_multi_label else f" {label_sets.IF_SEVERAL}"
        raise InputError(
            f"{error} Other names go in data.path_column, data.label_column and the like.{advice}"
        ) from None

    unused = [name for name in header if name and name not in map(tables.heading, [*dict(used).values(), *required])]
    likely_units = [] if unit_column else units.likely_columns(unused)
    optional = [*(column for _, column in used), *likely_units, tables.LABELLED_BY]
    lists = labels if is_multi_label else []
    rows = [row for table in layout.tables for row in tables.each_row(table, required, optional, listing.faults, lists)]
    if not (rows or listing.faults):
        raise InputError(f"{path} has a header but no rows.")
    rows = kept(listing, rows, conditions, roles["path"])

    for role in ("attribute", "split"):
        if named[role] == "" and not any(row.cells[role] for row in rows):
            wanted = {} if role == "attribute" else wanted
            roles.pop(role, None)
            if unused and not (role == "split" and len(layout.tables) > 1):
                log.info(f"{path} gives no {role}. If it is one of {first_few(unused)}, set data.{role}_column.")
    if "split" in roles and not columns.FLAG.fullmatch(tables.heading(roles["split"])):
        check_split_column(rows, roles["split"])
    listing.attributes = wanted
    if likely_units:
        unit, on_units = units.chosen(rows, likely_units, "data.unit_column")
        listing.warnings += on_units
    listing.unit_column = unit
    files = list(_files(rows, roles["path"], layout, image_folder))
    if is_multi_label and labels:
        listing.label_columns = tables.spellings(path, labels)
    listing.entries = list(_entries(listing, rows, files, layout, roles, labels, unit))
    if len(listing.label_columns) != 1:  # Else an image may have a row for each of its labels.
        listing.entries = each_once(listing, listing.entries, path)
    if unit:
        listing.warnings += units.empty([entry.unit for entry in listing.entries], unit)
    listing.has_split_column = "split" in roles
    listing.reading = _reading(layout, roles, labels)


def _label_columns(path: Path, setting: str) -> list[str]:
    """Returns the label's column, or one for each class, or none if it is the image's folder."""
    if tables.has_columns(path, [setting]):
        return [setting]
    return [] if setting == columns.FOLDER else [name.strip() for name in setting.split(",")]


def _reading(layout: Layout, roles: dict[str, str], labels: list[str]) -> str:
    listed = [path.relative_to(layout.root).as_posix() for path in layout.tables]
    tables_read = f"the tables {first_few(listed)}" if len(listed) > 1 else f"the table {listed[0]}"
    label = labels[0] if labels else "their folders"
    if len(labels) > 1:
        label = f"the columns {first_few(labels)}"
    reading = f"{tables_read}, with images from {roles['path']}, classes from {label}"
    if "split" in roles:
        return f"{reading}, splits from {roles['split']}"
    if len(set(layout.tables.values())) > 1:
        return f"{reading}, a split for each table"
    return reading


def _files(rows: list[tables.Row], column: str, layout: Layout, image_folder: Path | None) -> Iterator[Path]:
    for table, own in itertools.groupby(rows, lambda row: row.path):
        listed = [row.cells[column] for row in own]
        base = image_folder or table.parent
        if layout.index:
            yield from layout.index.resolve(listed, base, layout.tables[table])
        else:
            yield from (base / name.replace("\\", "/") for name in listed)


def kept(listing: Listing, rows: list[tables.Row], conditions: list[rules.Condition], path: str) -> list[tables.Row]:
    for condition in conditions:
        values = sorted({row.cells[condition.column] for row in rows})
        for pattern in condition.patterns:
            if not any(rules.matches(pattern, value) for value in values):
                raise InputError(f"data.keep: no row has {condition.column}={pattern}. It has {first_few(values, 12)}.")
    passed = []
    checks = [(condition.column, functools.cache(condition.holds)) for condition in conditions]
    for row in rows:
        if column := next((column for column, holds in checks if not holds(row.cells[column])), None):
            listing.skipped.append(SkippedRow(row.line, row.cells[path], f"data.keep: {column} is {row.cells[column]}"))
        else:
            passed.append(row)
    return passed


def _entries(
    listing: Listing,
    rows: list[tables.Row],
    files: list[Path],
    layout: Layout,
    roles: dict[str, str],
    labels: list[str],
    unit: str,
) -> Iterator[Entry]:
    wanted = attributes.columns_of(listing.attributes)
    splits: dict[str, str] = {}
    split_of_table = {table: _split_name(table, split) for table, split in layout.tables.items()}
    # A header is compared in lower case, and a class keeps its own.
    spelt = tables.spellings(rows[0].path, labels) if rows and labels[1:] else []
    for row, image in zip(rows, files, strict=True):
        name = row.cells[roles["path"]]
        split = layout.tables[row.path] or "train"
        split_name = split_of_table[row.path]
        if "split" in roles and split == "train":
            cell = row.cells[roles["split"]]
            split_name = cell if split_names.of(cell) else ""
            split = splits[cell] = splits.get(cell) or split_in(listing, row, roles["split"], bool(layout.index))
        marks = tuple(row.cells[column] for column in labels) if listing.label_columns else ()
        if marks:
            label = str(marks)  # Only to tell whether two rows of one image agree.
        elif spelt:
            label = _ticked(listing, row, labels, spelt)
        else:
            label = as_name(row.cells[labels[0]] if labels else image.parent.name)
        if not (name and label):
            empty_column = labels[0] if name and labels else roles["path"]
            problem = "no class is marked" if name and spelt else f"{empty_column} is empty"
            kind = "unlabelled" if name else "unreadable"
            listing.fault(
                kind, SkippedRow(row.line, name, problem), row.error(f"{problem}."), "Fill it in, remove the row"
            )
            continue
        if len(layout.tables) > 1:  # Each table may have a 1.jpg.
            name = (
                image.relative_to(layout.root).as_posix()
                if image.is_relative_to(layout.root)
                else f"{row.path.stem}/{name}"
            )
        cells = {column: as_name(row.cells[column]) for column in wanted}
        guessed = row.cells[tables.LABELLED_BY].lower() == "model"
        belongs_to = as_unit(row.cells[unit]) if unit else ""
        yield Entry(
            name,
            image,
            label,
            cells[wanted[0]] if wanted else "",
            split or "train",
            guessed,
            cells,
            belongs_to,
            row.line,
            split_name,
            marks,
        )


def _split_name(table: Path, split: str) -> str:
    """Returns the name of the table, or else of the nearest folder, that gave it its split."""
    candidates = (table.name.partition(".")[0], *reversed(table.parent.parts))
    return next((name for name in candidates if split and split_names.of(name) == split), "")


def split_in(listing: Listing, row: tables.Row, column: str, infers: bool) -> str:
    if infers and (split := columns.split_in(column, row.cells[column])):
        return split
    try:
        return SPLITS[row.code(column, SPLIT_NAMES)]
    except InputError as error:
        listing.faults.add(error, "Correct the splits, or set data.split_column=none.")
        return ""


def _ticked(listing: Listing, row: tables.Row, labels: Sequence[str], spelt: Sequence[str]) -> str:
    """Returns the class whose column has a 1."""
    ticks = [names.TRUTHS.get(as_name(row.cells[column]).lower() or "0") for column in labels]
    ticked = [name for name, tick in zip(spelt, ticks, strict=True) if tick is not False]
    if None in ticks or ticked[1:]:
        problem = row.error(f"{first_few(ticked)}: one class must have a 1, and the others a 0.")
        listing.faults.add(problem, f"To ask about one column, name it as data.label_column. {label_sets.IF_SEVERAL}")
    return as_name(ticked[0]) if ticked else ""


def each_once(listing: Listing, entries: list[Entry], path: Path | None = None) -> list[Entry]:
    """Keeps the first row of an image that one split lists again, or none if the rows disagree on its label."""
    firsts: dict[tuple[str, str], Entry] = {}
    disputed = set()
    joined: dict[str, str] = {}

    def root(unit: str) -> str:
        while unit in joined:
            unit = joined[unit]
        return unit

    for entry in entries:
        if (first := firsts.setdefault((str(entry.image), entry.split), entry)) is not entry:
            problem = f"{entry.id} is on line {first.line} too" if path else f"{entry.id} is listed twice"
            place = f"{path}, line {entry.line}" if path else "data.source"
            row = SkippedRow(entry.line, entry.id, problem)
            listing.fault("repeated", row, f"{place}: {problem}.", "List each image once")
            if first.label != entry.label:
                disputed.add((first.id, first.line))
            # One image under two patients' numbers makes them one patient.
            if entry.unit and first.unit and root(entry.unit) != root(first.unit):
                joined[root(entry.unit)] = root(first.unit)
    reason = "repeated: another row gives it another label"
    listing.skipped += [
        SkippedRow(first.line, first.id, reason) for first in firsts.values() if (first.id, first.line) in disputed
    ]
    agreed = [entry for entry in firsts.values() if (entry.id, entry.line) not in disputed]
    return [entry._replace(unit=root(entry.unit)) for entry in agreed] if joined else agreed


def check_split_column(rows: list[tables.Row], column: str) -> None:
    if {as_name(row.cells[column]) for row in rows} == {"0", "1"}:
        raise InputError(
            f"{rows[0].path}: {column} holds only 0 and 1, and datasets differ on which is training. "
            "Write train, val or test."
        )
