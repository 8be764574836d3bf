"""A path table is a CSV that lists images with their classes, and perhaps their attributes and splits."""

import functools
import logging
from pathlib import Path

from vitspur.data.formats import attributes, folders, rules, tables, units
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.names import as_name, as_unit
from vitspur.data.records import SPLIT_NAMES, SPLITS, Entry, SkippedRow
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

REQUIRED = ("path", "label")
# As a column's setting: do not read it, even if the table has it.
NO_COLUMN = "none"


def required_columns(named: dict[str, str]) -> list[str]:
    """Returns the columns that must be there, given the user's name, if any, for path, label, attribute and split."""
    return [name or role for role, name in named.items() if (name and name != NO_COLUMN) or role in REQUIRED]


def locate(source: str, key: str, columns: list[str]) -> tuple[Path, Path | None]:
    """Returns the folder that `source` stands for, and its table: `source` itself, or the one at the folder's top."""
    path = Path(source).expanduser()
    tables.refuse_workbook(path, key)  # Else it would be unpacked, being a zip.
    if tables.is_table(path):
        return path.parent, path
    folder = top = folders.as_folder(source, key)
    while len(children := folders.children(top)) == 1 and children[0].is_dir() and not children[0].is_symlink():
        top = children[0]
    found = [child for child in children if tables.is_table(child) and tables.has_columns(child, columns)]
    if len(found) > 1:
        raise InputError(f"{key} holds several tables ({first_few([str(path) for path in found])}). Name one.")
    if found:
        log.info("Reading %s.", found[0])
    return folder, found[0] if found else None


def read(path: Path, named: dict[str, str], image_folder: Path) -> list[Entry]:
    listing = Listing()
    fill(listing, path, named, image_folder)
    listing.faults.refuse(path)
    return listing.entries


def fill(
    listing: Listing, path: Path, named: dict[str, str], image_folder: Path, unit_column: str = "", keep: str = ""
) -> None:
    """Lists the rows that `keep` lets through. A faulty row stops nothing yet."""
    columns = {role: name or role for role, name in named.items() if name != NO_COLUMN or role in REQUIRED}
    attribute, conditions = columns.pop("attribute", ""), rules.conditions(keep)
    wanted = attributes.parse(attribute, lambda name: tables.has_columns(path, [name])) if attribute else {}
    unit = "" if unit_column == NO_COLUMN else unit_column
    used = [*columns.items(), *(("attribute", column) for column in attributes.columns_of(wanted))]
    if len({tables.heading(column) for _, column in used}) < len(used):
        listed = ", ".join(f"{role} from {column}" for role, column in used)
        raise InputError(f"One column cannot serve twice, but the config reads {listed}. Check data.*_column.")
    required = [column for role, column in used if named[role] or role in REQUIRED]
    required += [*filter(None, [unit]), *(condition.column for condition in conditions)]
    try:
        header = tables.read_header(path, list(dict.fromkeys(required)))
    except tables.MissingColumnError as error:
        raise InputError(f"{error} Other names go in data.path_column, data.label_column and the like.") from None

    unused = [name for name in header if name and name not in map(tables.heading, [*dict(used).values(), *required])]
    likely_units = [] if unit_column else units.likely_columns(unused)
    optional = [*(column for _, column in used), *likely_units, tables.LABELLED_BY]
    rows = list(tables.each_row(path, required, optional, listing.faults))
    if not (rows or listing.faults):
        raise InputError(f"{path} has a header but no rows.")
    rows = _kept(listing, rows, conditions, columns["path"])

    for role in ("attribute", "split"):
        if named[role] == "" and not any(row.cells[role] for row in rows):
            wanted = {} if role == "attribute" else wanted
            columns.pop(role, None)
            if unused:
                log.info(f"{path} gives no {role}. If it is one of {first_few(unused)}, set data.{role}_column.")
    if "split" in columns:
        check_split_column(rows, columns["split"])
    listing.attributes = wanted
    listing.warnings += units.unread(rows, likely_units, "data.unit_column")
    entries = (_entry(listing, row, columns, unit, image_folder) for row in rows)
    listing.entries = _each_once(listing, [entry for entry in entries if entry], path)
    listing.warnings += units.empty([entry.unit for entry in listing.entries], unit) if unit else []


def _kept(listing: Listing, rows: list[tables.Row], conditions: list[rules.Condition], path: str) -> list[tables.Row]:
    for condition in conditions:
        values = sorted({row.cells[condition.column] for row in rows})
        for pattern in condition.patterns:
            if not any(rules.matches(pattern, value) for value in values):
                raise InputError(f"data.keep: no row has {condition.column}={pattern}. It has {first_few(values, 12)}.")
    kept, checks = [], [(condition.column, functools.cache(condition.holds)) for condition in conditions]
    for row in rows:
        if column := next((column for column, holds in checks if not holds(row.cells[column])), None):
            listing.skipped.append(SkippedRow(row.line, row.cells[path], f"data.keep: {column} is {row.cells[column]}"))
        else:
            kept.append(row)
    return kept


def _entry(listing: Listing, row: tables.Row, columns: dict[str, str], unit: str, image_folder: Path) -> Entry | None:
    name, label, split = row.cells[columns["path"]], as_name(row.cells[columns["label"]]), "train"
    try:
        split = SPLITS[row.code(columns["split"], SPLIT_NAMES)] if "split" in columns else split
    except InputError as error:
        listing.faults.add(error, "Correct the splits, or set data.split_column=none.")
    for role, cell, kind in (("path", name, "unreadable"), ("label", label, "unlabelled")):
        if not cell:
            problem = f"{columns[role]} is empty"
            listing.fault(
                kind, SkippedRow(row.line, name, problem), row.error(f"{problem}."), "Fill it in, remove the row"
            )
            return None
    cells = {column: as_name(row.cells[column]) for column in attributes.columns_of(listing.attributes)}
    image, first = image_folder / name.replace("\\", "/"), next(iter(cells.values()), "")
    belongs_to = as_unit(row.cells[unit]) if unit else ""
    return Entry(name, image, label, first, split, tables.is_model_labelled([row]), cells, belongs_to, row.line)


def _each_once(listing: Listing, entries: list[Entry], path: Path) -> list[Entry]:
    """Keeps the first row of an image that one split lists again, or none if the rows disagree on its label."""
    firsts, disputed, joined = dict[tuple[Path, str], Entry](), set(), dict[str, str]()

    def root(unit: str) -> str:
        while unit in joined:
            unit = joined[unit]
        return unit

    for entry in entries:
        if (first := firsts.setdefault((entry.image, entry.split), entry)) is not entry:
            problem = f"{entry.id} is on line {first.line} too"
            row = SkippedRow(entry.line, entry.id, problem)
            listing.fault("repeated", row, f"{path}, line {entry.line}: {problem}.", "List each image once")
            disputed |= {first.line} if first.label != entry.label else set()
            # One image under two patients' numbers makes them one patient.
            if entry.unit and first.unit and root(entry.unit) != root(first.unit):
                joined[root(entry.unit)] = root(first.unit)
    reason = "repeated: another row gives it another label"
    listing.skipped += [SkippedRow(one.line, one.id, reason) for one in firsts.values() if one.line in disputed]
    return [entry._replace(unit=root(entry.unit)) for entry in firsts.values() if entry.line not in disputed]


def check_split_column(rows: list[tables.Row], column: str) -> None:
    if {as_name(row.cells[column]) for row in rows} == {"0", "1"}:
        raise InputError(
            f"{rows[0].path}: {column} holds only 0 and 1, and datasets differ on which is training. "
            "Write train, val or test."
        )
