"""CSV files as spreadsheets save them."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from vitspur.errors import InputError

MAX_BYTES = 64 << 20
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


@dataclasses.dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def code(self, column: str, names: Sequence[Sequence[str]]) -> int:
        """The cell as a small number. `names[n]` are the words that may stand for n."""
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


def read_rows(path: Path, columns: Sequence[str]) -> list[Row]:
    """The rows under the header that has `columns`, less the empty ones. Other columns are ignored."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table.")
    try:
        text = io.StringIO(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as CSV UTF-8.") from None

    try:
        header_line, separator, header = _find_header(path, text, columns)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        rows = []
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells):
                continue
            named = dict(zip(header, cells, strict=False))
            row = Row(path, header_line + reader.line_num, {column: named.get(column, "") for column in columns})
            if any(cells[len(header) :]):
                raise row.error(
                    f"{len(cells)} cells under {len(header)} headings. Quote cells that hold {separator!r}."
                )
            rows.append(row)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Look for a stray quotation mark.") from None
    return rows


def _find_header(path: Path, text: io.StringIO, columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Leaves `text` just past the header."""
    fewest_missing = list(columns)
    for number, line in enumerate(itertools.islice(text, HEADER_WITHIN), start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
            missing = [column for column in columns if column not in header]
            if not missing:
                if doubled := [column for column in columns if header.count(column) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are called {doubled[0]}. Remove one.")
                return number, separator, header
            fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(f"{path} has no column {', '.join(fewest_missing)}. Its header needs: {', '.join(columns)}.")
