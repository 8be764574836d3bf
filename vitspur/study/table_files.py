"""A table is written as Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur import files
from vitspur.buckets import Location
from vitspur.data.formats.tables import as_text, line
from vitspur.display.tables import Table

# An underscore within a word starts no emphasis, and names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "*": "{*}"}  # After the end of a row, these would be read as its options.
)


def write(table: Table, records: Sequence[Mapping[str, Any]], folder: Location, stem: str) -> None:
    """Writes the table in all three forms. The CSV has `records`, which are its rows as numbers."""
    for suffix, text in (("md", markdown(table)), ("tex", latex(table)), ("csv", _csv(records))):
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


def latex(table: Table) -> str:
    r"""Returns the table for `\input`. It needs graphicx, with which a wide table shrinks to the line."""

    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(table.title)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}}",
            r"\par\smallskip\footnotesize\raggedright",
            *map(escape, table.notes),
            r"\end{table}",
            "",
        ]
    )


def _csv(records: Sequence[Mapping[str, Any]]) -> str:
    columns = dict.fromkeys(key for record in sorted(records, key=len, reverse=True) for key in record)
    rows: list[list[Any]] = [list(columns), *([record.get(key) for key in columns] for record in records)]
    return "".join(line(as_text(cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
