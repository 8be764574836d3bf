"""Parquet files, workbooks and JSON Lines become rows of text, as a CSV of the same table would have them."""

import contextlib
import functools
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vitspur.errors import InputError, first_line

# A row's number, its cells at the places asked for, and how many it has if they are more than the headings.
Cells = tuple[int, list[str], int]

HEADER_WITHIN = 50  # lines
MAX_COLUMNS = 100_000


class Limits(NamedTuple):
    size: int  # in bytes, once expanded
    rows: int


class Header(NamedTuple):
    """Holds a line that may be the header, and the function that reads the rows under it."""

    line: int
    names: Sequence[str]
    rows: Callable[[Sequence[int]], Iterator[Cells]]
    sheet: str = ""
    nested: frozenset[str] = frozenset()  # the columns that hold lists, records or bytes
    separator: str = ""
    spellings: Sequence[str] = ()  # of the names, once those are in the form for comparing


def under_header(numbered: Iterable[tuple[int, Sequence[str]]], width: int, places: Sequence[int]) -> Iterator[Cells]:
    """Picks the cells of the rows that are not empty. The place `width` stands for a column that the table lacks."""
    for number, cells in numbered:
        if "".join(cells).strip():
            count = len(cells)
            surplus = count > width and bool("".join(cells[width:]).strip())
            yield number, [cells[place] if place < count else "" for place in places], count if surplus else 0


def of_json_lines(path: Path, lines: Iterable[str]) -> Header:
    records = []
    names: dict[str, None] = {}
    nested: set[str] = set()
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            records.append((number, record := json.loads(line)))
            names |= dict.fromkeys(record.keys())
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f'{path}, line {number}: this is not one JSON object, as in {{"label": "cat"}}.') from None
        nested.update(name for name, value in record.items() if isinstance(value, list | dict))
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")

    def rows(places: Sequence[int]) -> Iterator[Cells]:
        keys = list(map([*names, None].__getitem__, places))
        filled = (
            (number, record) for number, record in records if any(value not in (None, "") for value in record.values())
        )
        return ((number, [as_cell(record.get(key)) for key in keys], 0) for number, record in filled)

    return Header(1, list(names), rows, nested=frozenset(nested))


def of_workbook(path: Path, limits: Limits) -> list[Header]:
    import openpyxl

    headers = []
    room = limits.size
    with explaining(path, "an .xlsx workbook"), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        # XML takes many bytes for a cell, and openpyxl a second for a few megabytes of it.
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > limits.size // 4:
            raise InputError(
                f"{path} expands to over the limit of {limits.size >> 22} MiB for a workbook. Save it as CSV."
            )
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs write wrong ones.
            grid = []
            for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                cells = list(map(as_cell, values))
                room -= 16 * len(cells) + sum(map(len, cells))
                _check_limits(path, limits, room, number)
                if any(cells):
                    grid.append((number, cells))
            headers += [
                Header(number, cells, functools.partial(under_header, grid[place + 1 :], len(cells)), sheet.title)
                for place, (number, cells) in enumerate(grid[:HEADER_WITHIN])
            ]
    return headers


def of_parquet(path: Path, limits: Limits) -> Header:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with explaining(path, "a Parquet file"):
        schema = pq.read_schema(path)
        metadata = pq.read_metadata(path)
    _check_limits(path, limits, 0, metadata.num_rows)

    def rows(places: Sequence[int]) -> Iterator[Cells]:
        names = [schema.names[place] for place in places if place < len(schema)]
        with explaining(path, "a Parquet file"):
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            chunks = (group.column(index) for group in groups for index in range(group.num_columns))
            stored = sum(
                chunk.total_uncompressed_size
                for chunk in chunks
                if chunk.path_in_schema.partition(".list.")[0] in names
            )
            _check_limits(path, limits, limits.size - stored - len(names) * metadata.num_rows, 0)
            # As dictionaries, a long text that many rows repeat is held once.
            with pq.ParquetFile(path, read_dictionary=[name for name in names if name not in nested]) as file:
                table = file.read(names, use_threads=False)
            _check_limits(path, limits, limits.size - sum(map(_repeated_bytes, table.columns)), 0)
            columns = [table[schema.names[place]] if place < len(schema) else pa.nulls(len(table)) for place in places]
            for start in range(0, len(table), step := 1 + 1_000_000 // len(places)):
                texts = [_texts(column[start : start + step]) for column in columns]
                for number, cells in enumerate(zip(*texts, strict=True), start + 1):
                    if any(cells) or len(set(names)) < len(schema):
                        yield number, list(cells), 0

    kinds = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    nested = frozenset(field.name for field in schema if any(kind(field.type) for kind in kinds))
    return Header(0, schema.names, rows, nested=nested)


def _repeated_bytes(column: Any) -> int:
    import pyarrow.compute as pc

    parts = (part for part in column.chunks if hasattr(part, "dictionary"))
    return sum(
        pc.sum(pc.binary_length(chunk.dictionary.cast("string")).take(chunk.indices)).as_py() or 0 for chunk in parts
    )


def _texts(column: Any) -> list[str]:
    if column.type == "float32":  # Widened by Python, 0.1 would gain digits.
        column = column.cast("string").cast("float64")
    return list(map(as_cell, column.to_pylist()))


def is_plain_list(kind: Any) -> bool:
    """Tells Arrow's type for a list of names or numbers."""
    import pyarrow as pa

    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_primitive(kind.value_type) or "string" in str(kind.value_type).split("_")))


def as_cell(value: Any) -> str:
    """Returns the value as a CSV would have it, and a list in JSON."""
    if isinstance(value, list):
        return json.dumps(list(map(as_cell, value)))
    if value is None or value != value:  # pandas writes NaN for an empty cell.
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value)


def _check_limits(path: Path, limits: Limits, room: int, rows: int) -> None:
    if room < 0 or rows > limits.rows:
        raise InputError(f"{path} expands to over the limit of {limits.size >> 20} MiB, or of {limits.rows:,} rows.")


@contextlib.contextmanager
def explaining(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, PermissionError):
        raise
    except Exception as error:  # These libraries raise whatever the damage leads them to.
        raise InputError(f"Cannot read {path} as {kind} ({first_line(error)}). Fetch it or save it again.") from None
