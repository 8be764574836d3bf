"""A table of predictions may list an image again, as a sampler does to fill the last batch of several GPUs."""

import math
import os
from collections.abc import Sequence
from unicodedata import normalize

from vitspur.data.formats import folders, score_columns, tables
from vitspur.data.formats.faults import Faults

PATH_COLUMNS = ("path", "file_name", "filename", "file", "file_path", "filepath", "image", "image_path", "img_path")
ID_COLUMNS = ("image_id", "image_name", "img_filename", "img_id", "id")
# The same image in another batch gets slightly other scores.
TOLERANCE = 2e-3


def plain(path: str) -> str:
    return os.path.normpath(normalize("NFC", path).replace("\\", "/"))


def each_once(
    rows: Sequence[tables.Row], column: str, required: Sequence[str], header: Sequence[str], faults: Faults
) -> list[tables.Row]:
    """Returns the first row of each image. A later one that says something else of it is a fault."""
    first: dict[str, tables.Row] = {}
    pairs = []
    for row in rows:
        # A row that names no image repeats none.
        image = plain(row.cells[column]) if row.cells[column] else f"\0{row.line}"
        earlier = first.setdefault(image, row)
        if earlier is not row:
            pairs.append((earlier, row))
    if not pairs:
        return list(rows)

    # A column called rank may number the GPUs, and so differ between the rows.
    score_like = [name for name in header if score_columns.SCORE_LIKE.fullmatch(name) and name != "rank"]
    lines = {row.line for pair in pairs for row in pair}
    in_full = tables.each_row(rows[0].path, required, score_like, Faults())
    scores_of = {row.line: [row.cells[name] for name in score_like] for row in in_full if row.line in lines}
    for earlier, row in pairs:
        problem = f"{row.cells[column]} is on line {earlier.line} too"
        same_cells = all(row.cells[name] == earlier.cells[name] for name in row.cells if name != column)
        if not (same_cells and all(map(_are_close, scores_of[earlier.line], scores_of[row.line]))):
            faults.add(row.error(f"{problem}, with other values."), "List each image once, under a name of its own.")
    return list(first.values())


def refuse_repeated_ids(rows: Sequence[tables.Row], column: str) -> None:
    """Refuses repeats in a column called id that names no files: it may as well be a patient's as an image's."""
    first: dict[str, tables.Row] = {}
    for row in rows:
        name = row.cells[column]
        if name and not name.lower().endswith(folders.IMAGE_SUFFIXES) and first.setdefault(name, row) is not row:
            raise row.error(
                f"the {column} {name} is on line {first[name].line} too. If that is one image, call the column "
                f"image_id, so that it counts once. If they belong together, give --unit-column={column}."
            )


def _are_close(first: str, second: str) -> bool:
    try:
        numbers = [float(text.replace(",", ".").rstrip("%")) for text in (first, second)]
    except ValueError:
        return first == second
    return math.isclose(numbers[0], numbers[1], rel_tol=TOLERANCE, abs_tol=TOLERANCE)


def note(count: int) -> list[str]:
    return [f"{count:,} rows repeat an earlier one, so each of those images counts once."] if count else []
