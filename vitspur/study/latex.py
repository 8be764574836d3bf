"""A table is set for a two-column paper, with `booktabs`. Its type never shrinks: a wide one spans both columns."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from vitspur.study import labels
from vitspur.study.tables import StudyTable

# In points. The widths are a little below those of the usual conference styles, and the letters those of \small.
COLUMN_WIDTH = 225
PAGE_WIDTH = 460
LETTER_WIDTH = 4.9
COLUMN_GAP = 8
WRAP_AT = 26  # letters
LINES_ON_A_PAGE = 44
# These say how a row came about. Where all rows agree, a note says it instead.
AS_A_NOTE = ("model", "minus", "dataset", "optimiser", "seeds", "selection", "the worst is", "not the paper's")
NUMBER = re.compile(r"n/a|[-+]?[\d.,]+(e-?\d+)?( (±|to) [-+]?[\d.]+)?|")
_ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "*": "{*}"}  # After the end of a row, these would be read as its options.
)


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    bold: frozenset[int]  # rows

    @property
    def is_numeric(self) -> bool:
        return self.heading != "seeds" and all(NUMBER.fullmatch(cell) for cell in self.cells)

    @property
    def letters(self) -> int:
        longest = max(map(len, [*self.cells, *self.heading.split(), " "]))
        return min(longest, WRAP_AT)

    def lines(self, text: str) -> list[str]:
        return textwrap.wrap(text, self.letters, break_on_hyphens=False) or [""]


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_ESCAPES))


def table(source: StudyTable, label: str) -> str:
    r"""Returns the table for `\input`. One that would not fit a page comes in parts, each with the rows' names."""
    naming, others, shared = _columns(source)
    notes = [*shared, *(["The best is in bold."] if source.best else []), *source.notes]
    parts = [(columns, rows) for columns in _across(naming, others) for rows in _down(columns, len(source.rows))]
    floats = []
    for number, (columns, rows) in enumerate(parts, start=1):
        kind = "table" if _width(columns) <= COLUMN_WIDTH else "table*"
        title = source.title if len(parts) == 1 else f"{source.title} ({number} of {len(parts)})"
        floats += [
            rf"\begin{{{kind}}}[tp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape(title)}}}",
            *([rf"\label{{tab:{label}}}"] if number == 1 else []),
            r"\smallskip",
            *_tabular(columns, rows),
            r"\par\smallskip\footnotesize\raggedright",
            *(map(escape, notes) if number == len(parts) else []),
            rf"\par\end{{{kind}}}",
        ]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *floats, ""])


def _columns(source: StudyTable) -> tuple[list[Column], list[Column], list[str]]:
    """Returns the columns that name a row, the others, and a note for each that is left out."""
    naming: list[Column] = []
    others: list[Column] = []
    shared = []
    for index, heading in enumerate(source.header):
        cells = [labels.in_print(heading, " ".join(row[index].split())) for row in source.rows]
        if heading in AS_A_NOTE and len(set(cells)) == 1 and len(cells) > 1:
            shared += [f"{heading}: {cells[0]}"] if cells[0] else []
            continue
        bold = frozenset(row for row, column in source.best if column == index)
        (naming if index < source.naming_columns else others).append(Column(heading, cells, bold))
    return naming, others, [f"In every row, {'; '.join(shared)}."] if shared else []


def _width(columns: Sequence[Column]) -> float:
    return sum(LETTER_WIDTH * column.letters + COLUMN_GAP for column in columns) - COLUMN_GAP


def _across(naming: list[Column], others: list[Column]) -> list[list[Column]]:
    parts = [list(naming)]
    for column in others:
        is_full = _width([*parts[-1], column]) > PAGE_WIDTH and len(parts[-1]) > len(naming)
        if is_full:  # The paper's value stays beside ours.
            moved = [parts[-1].pop()] if column.heading == "paper" and len(parts[-1]) > len(naming) + 1 else []
            parts.append([*naming, *moved])
        parts[-1].append(column)
    return parts


def _down(columns: Sequence[Column], count: int) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    used = 0
    for row in range(count):
        height = max(len(column.lines(column.cells[row])) for column in columns)
        if parts[-1] and used + height > LINES_ON_A_PAGE:
            parts.append([])
            used = 0
        parts[-1].append(row)
        used += height
    return parts


def _tabular(columns: Sequence[Column], rows: Sequence[int]) -> list[str]:
    sides = ["r" if column.is_numeric else "l" for column in columns]
    header = [_stacked(column.lines(column.heading), side, "b") for column, side in zip(columns, sides, strict=True)]
    body = [[_cell(column, row, side) for column, side in zip(columns, sides, strict=True)] for row in rows]
    first, *rest = (" & ".join(cells) + r" \\" for cells in (header, *body))
    opening = rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}"
    return [opening, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"]


def _cell(column: Column, row: int, side: str) -> str:
    text = _stacked(column.lines(column.cells[row]), side, "t")
    if side == "r":
        text = re.sub(r"(?<!e)-(?=\d)", "$-$", text)
    return rf"\textbf{{{text}}}" if row in column.bold else text


def _stacked(lines: Sequence[str], side: str, anchor: str) -> str:
    if len(lines) == 1:
        return escape(lines[0])
    joined = r"\\".join(map(escape, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}"
