"""A table may say which images belong together. Its user is told when such a column goes unread."""

import re
from collections.abc import Sequence

from vitspur.data.formats import names, tables

HEADING = re.compile(
    r"(patient|subject|participant|person|individual|animal|user|photographer|author|video|clip|sequence|session|study"
    r"|series|exam|case|lesion|specimen|slide|identity|unit)(_?(id|uid|no|number|name)|_?instance_?uid)?|group_?id"
)


def likely_columns(header: Sequence[str]) -> list[str]:
    return [name for name in header if HEADING.fullmatch(name) and header.count(name) == 1]


def unread(rows: Sequence[tables.Row], columns: Sequence[str], setting: str) -> list[str]:
    """Returns a warning for each of the columns that has some value in several rows."""
    warnings = []
    for column in columns:
        filled = [unit for row in rows if (unit := names.as_unit(row.cells[column]))]
        if len(set(filled)) < len(filled):
            warnings.append(
                f"The column {column} was not used, though {len(filled):,} rows share its {len(set(filled)):,} values. "
                f"If they belong together, set {setting}={column}: as it is, every image counts as independent."
            )
    return warnings


def empty(units: Sequence[str], column: str) -> list[str]:
    count = units.count("")
    return [f"{column} is missing in {count:,} rows. Each of them counts as a unit of its own."] * bool(count)
