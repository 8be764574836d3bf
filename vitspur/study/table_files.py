"""A table is written as Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur import files
from vitspur.buckets import Location
from vitspur.data.formats.tables import as_text, line
from vitspur.display.tables import Table
from vitspur.study import latex
from vitspur.study.tables import StudyTable

# An underscore within a word starts no emphasis, and names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")


def write(table: StudyTable, records: Sequence[Mapping[str, Any]], folder: Location, stem: str) -> None:
    """Writes the table in all three forms. The CSV has `records`, which are its rows as numbers."""
    for suffix, text in (("md", markdown(table)), ("tex", latex.table(table, stem)), ("csv", _csv(records))):
        files.write_atomically(folder / f"{stem}.{suffix}", text)


def remove(folder: Location, stem: str) -> None:
    for suffix in ("md", "tex", "csv"):
        (folder / f"{stem}.{suffix}").unlink(missing_ok=True)


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))

    header, *rows = (f"| {' | '.join(map(escape, row))} |" for row in (table.header, *table.rows))
    lines = [f"## {escape(table.title)}", "", header, "|---" * len(table.header) + "|", *rows, ""]
    return "\n".join([*lines, *(f"- {escape(note)}" for note in table.notes), ""])


def _csv(records: Sequence[Mapping[str, Any]]) -> str:
    columns = dict.fromkeys(key for record in sorted(records, key=len, reverse=True) for key in record)
    rows: list[list[Any]] = [list(columns), *([record.get(key) for key in columns] for record in records)]
    return "".join(line(as_text(cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
