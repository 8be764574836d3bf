"""This module reads tables as people save them: CSV, also compressed, the formats of `sheets`, and spaced lists."""

import bz2
import contextlib
import contextvars
import csv
import dataclasses
import functools
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TextIO

from vitspur.data.formats import sheets
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.sheets import HEADER_WITHIN, Header
from vitspur.errors import InputError, first_few, first_line

MAX_BYTES = 256 << 20
MAX_LINES = 3_000_000
MAX_LINE_LENGTH = 1 << 20
CSV = (".csv", ".tsv", ".txt")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
WORKBOOK = (".xlsx", ".xlsm")
SUFFIXES = (*CSV, *JSON_LINES, *PARQUET, *WORKBOOK)
OTHER_TABLES = (".xls", ".ods", ".numbers", ".json", ".feather", ".arrow", ".mat", ".zst")
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SEPARATORS = ",;\t|"
# A column that says `model` where the attribute is a model's guess.
LABELLED_BY = "labelled_by"
# What a spreadsheet takes for the start of a formula, and the apostrophe itself, so that escaping can be undone.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")
TABLES_AT_ONCE = 3  # A source may have one for each split.

_shared_reader = contextvars.ContextVar[Callable[[Path], bytes] | None]("shared_reader", default=None)


@dataclasses.dataclass(slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(
            f"{self.path}, {'row' if kind(self.path) in PARQUET + WORKBOOK else 'line'} {self.line}: {problem}"
        )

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


@contextlib.contextmanager
def each_read_once() -> Iterator[None]:
    """Within it, all the questions about a table are answered from one reading of its file."""
    token = _shared_reader.set(_shared_reader.get() or functools.lru_cache(TABLES_AT_ONCE)(Path.read_bytes))
    try:
        yield
    finally:
        _shared_reader.reset(token)


def kind(path: Path) -> str:
    """Returns the suffix that tells a table's format, below that of its compression."""
    inner = Path(path.stem).suffix.lower()
    outer = path.suffix.lower()
    return inner if outer in (*COMPRESSIONS, ".zip") and inner in CSV + JSON_LINES else outer


def is_table(path: Path) -> bool:
    if kind(path) not in SUFFIXES or not path.is_file():
        return False
    return path.suffix.lower() != ".zip" or len(_zipped(path)) == 1  # With images in it too, it is an archive.


def refuse_workbook(path: Path, key: str) -> None:
    """Refuses a table of a format that is not read."""
    if path.suffix.lower() in OTHER_TABLES and path.is_file():
        raise InputError(
            f"{key}: {path} is in a format that is not read. Save it as CSV UTF-8, .xlsx, Parquet or JSON Lines."
        )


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


def render(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Returns a whole CSV, in which no text can be taken for a formula."""
    escaped = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows))
    return "".join(map(line, escaped))


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_NEEDS_APOSTROPHE, 1) else cell


def heading(cell: str) -> str:
    """Returns the form in which column names are compared."""
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    wanted = set(map(heading, columns))
    with contextlib.suppress(csv.Error):
        return any(wanted <= set(header.names) for header in headers(path))
    return False


def widest_header(path: Path) -> Header | None:
    """Returns the header that names the most columns."""
    return max(headers(path), key=lambda header: sum(map(bool, header.names)), default=None)


def headers(path: Path) -> Iterator[Header]:
    """Yields each line that may be the header, under each separator, with its names as `heading` has them."""
    status = path.stat()
    candidates = (
        _csv_headers(path)
        if kind(path) not in JSON_LINES + PARQUET + WORKBOOK
        else _parsed(path, status.st_ino, status.st_ctime_ns, status.st_size)
    )
    for header in candidates:
        yield header._replace(
            spellings=header.names,
            names=list(map(heading, header.names)),
            nested=frozenset(map(heading, header.nested)),
        )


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
    return list(_find_header(path, columns).names)


def spellings(path: Path, columns: Sequence[str]) -> list[str]:
    """Returns the columns' names as the header has them."""
    header = _find_header(path, columns)
    return [header.spellings[header.names.index(heading(column))].strip() for column in columns]


def each_row(
    path: Path, columns: Sequence[str], optional: Sequence[str], faults: Faults, lists: Sequence[str] = ()
) -> Iterator[Row]:
    """Yields the rows one at a time. One with too many cells goes to `faults` instead. `lists` may hold lists."""
    wanted = {column: heading(column) for column in (*columns, *optional)}
    header = _find_header(path, columns)
    names = header.names
    if doubled := [name for name in wanted.values() if names.count(name) > 1]:
        raise InputError(f"{path}, line {header.line}: two columns are called {doubled[0]}. Remove one.")
    if nested := [name for name in wanted.values() if name in header.nested - set(map(heading, lists))]:
        raise InputError(
            f"{path}: the column {nested[0]} holds lists, records or bytes. It needs one name or number a row."
        )
    for number, cells, surplus in header.rows(
        [names.index(name) if name in names else len(names) for name in wanted.values()]
    ):
        stripped: Iterable[str] = map(str.strip, cells)
        if "'" in "".join(cells):  # Few rows have one, and a table of scores has millions of cells.
            stripped = map(_unescaped, stripped)
        row = Row(path, number, dict(zip(wanted, stripped, strict=True)))
        if surplus:
            problem = row.error(f"{surplus} cells under {len(names)} headings.")
            faults.add(
                problem, f"Quote cells that hold {header.separator!r}." if header.separator else "Give each a heading."
            )
        else:
            yield row


def spaced_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the words of each line that has any, as in CUB's and CelebA's own lists."""
    with _opened(path) as text:
        yield from ((number, words) for number, row in enumerate(text, start=1) if (words := row.split()))


def spaced_rows(
    path: Path, lines: Iterable[tuple[int, list[str]]], header: Sequence[str], columns: Sequence[str]
) -> list[Row]:
    places = {column: header.index(column) for column in columns}
    rows = []
    for number, words in lines:
        if len(words) != len(header):
            raise InputError(
                f"{path}, line {number}: {len(words)} values where {len(header)} belong. "
                "If the file was cut short, fetch it again."
            )
        rows.append(Row(path, number, {column: words[place] for column, place in places.items()}))
    return rows


def by_key(rows: Iterable[Row], column: str) -> dict[str, Row]:
    by_key: dict[str, Row] = {}
    for row in rows:
        key = row.filled(column)
        if by_key.setdefault(key, row) is not row:
            raise row.error(f"{key} is on line {by_key[key].line} too. List each image once.")
    return by_key


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """Yields the text, once it is known to be within the limits."""
    too_large = InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table.")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    try:
        with _text(path) as text:
            total = 0
            for number, length in enumerate(map(len, _lines(text)), start=1):
                if number > MAX_LINES or length > MAX_LINE_LENGTH:
                    limit = f"{MAX_LINES:,} lines, or of {MAX_LINE_LENGTH:,} characters in a line"
                    raise InputError(f"{path}, line {number:,}: over the limit of {limit}.")
                if (total := total + length) > MAX_BYTES:
                    raise too_large
            text.seek(0)
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Look for a stray quotation mark.") from None


@contextlib.contextmanager
def _text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    suffix = path.suffix.lower()
    try:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_open(path))
            if suffix == ".zip" and len(members := _zipped(path)) == 1:
                file = stack.enter_context(zipfile.ZipFile(file)).open(members[0])
            elif suffix in COMPRESSIONS:
                file = COMPRESSIONS[suffix](file, "rb")
            yield stack.enter_context(io.TextIOWrapper(file, encoding="utf-8-sig", errors=errors))
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"Cannot decompress {path} ({first_line(error)}). It is cut short, or is no {suffix} file."
        ) from None


def _open(path: Path) -> IO[bytes]:
    read = _shared_reader.get()
    if read is None or path.stat().st_size > MAX_BYTES:
        return path.open("rb")
    return io.BytesIO(read(path))


def _zipped(path: Path) -> list[str]:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if not (name.endswith("/") or name.startswith("__MACOSX"))]
    return []


def _lines(text: TextIO) -> Iterator[str]:
    """Yields the file's lines. One that is too long comes in pieces."""
    return iter(functools.partial(text.readline, MAX_LINE_LENGTH + 1), "")


def _csv_headers(path: Path) -> Iterator[Header]:
    def rows(line: int, separator: str, width: int, places: Sequence[int]) -> Iterator[sheets.Cells]:
        with _opened(path) as text:
            reader = csv.reader(
                itertools.islice(text, line, None), delimiter=separator, skipinitialspace=True, strict=True
            )
            yield from sheets.under_header(((line + reader.line_num, cells) for cells in reader), width, places)

    with _text(path, errors="replace") as text:
        for number, row in enumerate(itertools.islice(_lines(text), HEADER_WITHIN), start=1):
            for separator in SEPARATORS:
                names = next(csv.reader([row], delimiter=separator, skipinitialspace=True), [])
                yield Header(number, names, functools.partial(rows, number, separator, len(names)), separator=separator)


@functools.lru_cache(TABLES_AT_ONCE)
def _parsed(path: Path, *stamp: int) -> list[Header]:
    limits = sheets.Limits(MAX_BYTES, MAX_LINES)
    if kind(path) in JSON_LINES:
        with _opened(path) as text:
            return [sheets.of_json_lines(path, text)]
    return sheets.of_workbook(path, limits) if kind(path) in WORKBOOK else [sheets.of_parquet(path, limits)]


def _find_header(path: Path, columns: Sequence[str]) -> Header:
    fewest_missing = list(columns)
    by_sheet: dict[str, Header] = {}
    likeliest: list[str] = []
    with _opened(path) if kind(path) not in JSON_LINES + PARQUET + WORKBOOK else contextlib.nullcontext():
        for header in headers(path):
            missing = [column for column in columns if heading(column) not in header.names]
            if not (missing or header.sheet):
                return header
            if not missing:
                by_sheet.setdefault(header.sheet, header)
            if len(missing) < len(fewest_missing) or (len(likeliest) < 2 <= len(header.names) and header.line <= 1):
                fewest_missing = missing
                likeliest = list(header.names)
    if len(by_sheet) > 1:
        raise InputError(
            f"{path} has such a table on several sheets ({first_few(list(by_sheet))}). Save the one you mean by itself."
        )
    if not by_sheet:
        has = f" It has: {first_few([name[:40] for name in likeliest], 12)}." if len(likeliest) > 1 else ""
        raise MissingColumnError(
            f"{path} has no column {', '.join(fewest_missing)}. Its header needs: {', '.join(columns)}.{has}"
        )
    return by_sheet.popitem()[1]
