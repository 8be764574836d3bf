"""This module reads CSV files as spreadsheets save them, and lists separated by spaces."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from vitspur.data.formats.faults import Faults
from vitspur.errors import InputError

MAX_BYTES = 256 << 20
MAX_LINES = 3_000_000
MAX_LINE_LENGTH = 1 << 20
SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
# A column that says `model` where the attribute is a model's guess.
LABELLED_BY = "labelled_by"
# What a spreadsheet takes for the start of a formula, and the apostrophe itself, so that escaping can be undone.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclasses.dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def filled(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(f"{column} is empty. Fill it in or remove the row.")
        return self.cells[column]

    def code(self, column: str, names: Sequence[Sequence[str | int]]) -> int:
        """Returns the cell as a small number. `names[n]` are what else may stand for n."""
        text = self.cells[column]
        try:
            value: float | str = float(text.replace(",", "."))
        except ValueError:
            value = text.lower()
        for number, words in enumerate(names):
            if value == number or value in words:
                return number
        allowed = ", ".join(f"{number} ({words[0]})" for number, words in enumerate(names))
        raise self.error(f"{column} is {repr(text) if text else 'empty'}, but must be one of {allowed}.")


class MissingColumnError(InputError):
    pass


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def refuse_workbook(path: Path, key: str) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{key}: {path} is a workbook. Save its sheet as CSV UTF-8, and name that.")


def check_file(path: Path, key: str) -> None:
    refuse_workbook(path, key)
    if not path.is_file():
        raise InputError(f"{key}: {path} is not a file. Name a CSV.")


def is_model_labelled(rows: Iterable[Row]) -> bool:
    return any(row.cells[LABELLED_BY].lower() == "model" for row in rows)


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking the text for a formula. Reading the table undoes it."""
    return f"'{cell}" if cell.startswith(_NEEDS_APOSTROPHE) else cell


def line(cells: Iterable[object]) -> str:
    """Returns one line of a CSV. Users' text must have been through `as_text`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(cells)  # Python quotes only the characters of the ending.
    return text.getvalue().removesuffix("\r\n") + "\n"


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_NEEDS_APOSTROPHE, 1) else cell


def heading(cell: str) -> str:
    """Returns the form in which column names are compared."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        try:
            _find_header(path, text, columns)
        except (MissingColumnError, csv.Error):
            return False
    return True


def read_rows(path: Path, columns: Sequence[str]) -> list[Row]:
    """Returns the rows under the header that has `columns`, less the empty ones. Other columns are ignored."""
    return read_table(path, columns)[1]


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> tuple[list[str], list[Row]]:
    """Returns the header and the rows. The cells of an `optional` column that the table lacks are empty."""
    faults = Faults()
    rows = list(each_row(path, columns, optional, faults))
    faults.refuse(path)
    return read_header(path, columns), rows


def read_header(path: Path, columns: Sequence[str]) -> list[str]:
    with _opened(path) as text:
        return _find_header(path, text, columns)[2]


def each_row(path: Path, columns: Sequence[str], optional: Sequence[str], faults: Faults) -> Iterator[Row]:
    """Yields the rows one at a time. One with too many cells goes to `faults` instead."""
    wanted = {column: heading(column) for column in (*columns, *optional)}
    with _opened(path) as text:
        header_line, separator, header = _find_header(path, text, columns)
        if doubled := [name for name in wanted.values() if header.count(name) > 1]:
            raise InputError(f"{path}, line {header_line}: two columns are called {doubled[0]}. Remove one.")
        places = {key: header.index(name) if name in header else len(header) for key, name in wanted.items()}
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            if not any(map(str.strip, cells)):
                continue
            padded = cells + [""] * (len(header) + 1 - len(cells))
            named = dict(zip(places, map(str.strip, map(padded.__getitem__, places.values())), strict=True))
            if "'" in "".join(named.values()):  # Few rows have one, and a table of scores has millions of cells.
                named = {key: _unescaped(cell) for key, cell in named.items()}
            row = Row(path, header_line + reader.line_num, named)
            if any(map(str.strip, cells[len(header) :])):
                problem = row.error(f"{len(cells)} cells under {len(header)} headings.")
                faults.add(problem, f"Quote cells that hold {separator!r}.")
            else:
                yield row


def spaced_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the words of each line that has any, as in CUB's and CelebA's own lists."""
    with _opened(path) as text:
        yield from ((number, words) for number, row in enumerate(text, start=1) if (words := row.split()))


def spaced_rows(
    path: Path, lines: Iterable[tuple[int, list[str]]], header: Sequence[str], columns: Sequence[str]
) -> list[Row]:
    places, rows = {column: header.index(column) for column in columns}, []
    for number, words in lines:
        if len(words) != len(header):
            raise InputError(
                f"{path}, line {number}: {len(words)} values where {len(header)} belong. "
                "If the file was cut short, fetch it again."
            )
        rows.append(Row(path, number, {column: words[place] for column, place in places.items()}))
    return rows


def by_key(rows: Iterable[Row], column: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        key = row.filled(column)
        if found.setdefault(key, row) is not row:
            raise row.error(f"{key} is on line {found[key].line} too. List each image once.")
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table.")
    try:
        with path.open(encoding="utf-8-sig") as text:
            for number, length in enumerate(map(len, _lines(text)), start=1):
                if number > MAX_LINES or length > MAX_LINE_LENGTH:
                    limit = f"{MAX_LINES:,} lines, or of {MAX_LINE_LENGTH:,} characters in a line"
                    raise InputError(f"{path}, line {number:,}: over the limit of {limit}.")
            text.seek(0)
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Look for a stray quotation mark.") from None


def _lines(text: TextIO) -> Iterator[str]:
    """Yields the file's lines. One that is too long comes in pieces."""
    return iter(functools.partial(text.readline, MAX_LINE_LENGTH + 1), "")


def _find_header(path: Path, text: TextIO, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Finds the header, and leaves `text` just past it."""
    fewest_missing = list(columns)
    for number, row in enumerate(itertools.islice(_lines(text), HEADER_WITHIN), start=1):
        for separator in SEPARATORS:
            header = [heading(cell) for cell in next(csv.reader([row], delimiter=separator, skipinitialspace=True), [])]
            missing = [column for column in columns if heading(column) not in header]
            if not missing:
                return number, separator, header
            fewest_missing = min(fewest_missing, missing, key=len)
    raise MissingColumnError(
        f"{path} has no column {', '.join(fewest_missing)}. Its header needs: {', '.join(columns)}."
    )
