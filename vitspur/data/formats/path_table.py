"""A path table is a CSV that lists images with their classes, and perhaps their attributes and splits."""

import logging
from pathlib import Path

from vitspur.data.formats import folders, tables
from vitspur.data.formats.names import as_name
from vitspur.data.records import SPLIT_NAMES, SPLITS, Entry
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
    columns = {role: name or role for role, name in named.items() if name != NO_COLUMN or role in REQUIRED}
    if len({tables.heading(column) for column in columns.values()}) < len(columns):
        listed = ", ".join(f"{role} from {column}" for role, column in columns.items())
        raise InputError(f"One column cannot serve twice, but the config reads {listed}. Check data.*_column.")
    try:
        header, rows = tables.read_table(
            path, required_columns(named), optional=[*columns.values(), tables.LABELLED_BY]
        )
    except tables.MissingColumnError as error:
        raise InputError(f"{error} Other names go in data.path_column, data.label_column and the like.") from None
    if not rows:
        raise InputError(f"{path} has a header but no rows.")

    unused = [name for name in header if name and name not in map(tables.heading, columns.values())]
    for role in ("attribute", "split"):
        if named[role] == "" and not any(row.cells[role] for row in rows):
            del columns[role]
            if unused:
                log.info(f"{path} gives no {role}. If it is one of {first_few(unused)}, set data.{role}_column.")
    if "split" in columns:
        check_split_column(rows, columns["split"])

    entries, lines = [], dict[tuple[Path, str], int]()
    for row in rows:
        cells = {role: row.filled(column) for role, column in columns.items()}
        split = SPLITS[row.code(columns["split"], SPLIT_NAMES)] if "split" in columns else "train"
        image = image_folder / cells["path"].replace("\\", "/")
        if lines.setdefault((image, split), row.line) != row.line:
            raise row.error(f"{cells['path']} is on line {lines[image, split]} too. List each image once.")
        label, attribute = as_name(cells["label"]), as_name(cells.get("attribute", ""))
        entries.append(Entry(cells["path"], image, label, attribute, split, tables.is_model_labelled([row])))
    return entries


def check_split_column(rows: list[tables.Row], column: str) -> None:
    if {as_name(row.cells[column]) for row in rows} == {"0", "1"}:
        raise InputError(
            f"{rows[0].path}: {column} holds only 0 and 1, and datasets differ on which is training. "
            "Write train, val or test."
        )
