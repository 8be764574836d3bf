"""Three datasets of WILDS (Koh et al. 2021), with the official splits: validation and test are out of domain."""

import collections
import contextlib
import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from vitspur.data.datasets import published
from vitspur.data.formats import folders, names, tables
from vitspur.data.formats.tables import Row
from vitspur.data.records import SPLITS, Entry, Source
from vitspur.errors import InputError, first_few

# Camelyon17's table does not say so: WILDS's loader sets these hospitals apart.
HELD_OUT_HOSPITALS = {1: "val", 2: "test"}
IWILDCAM_SPLITS = (*SPLITS, "id_val", "id_test")
# FMoW's table has the splits of the original dataset. WILDS takes each from its own years.
FMOW_YEARS = {"train": range(2013), "val": range(2013, 2016), "test": range(2016, 10_000)}


class Layout(NamedTuple):
    title: str
    table: str
    columns: tuple[str, ...]
    entries: Callable[[Path, Sequence[Row]], list[Entry]]
    attribute: str  # unless the user names another
    unit: str = ""


def read(source: str, *, attribute_column: str = "") -> Source:
    if not source:
        raise InputError("data.name=wilds needs a dataset's folder, as in --config.data.source=data/camelyon17_v1.0.")
    layout, table = _find(source)
    entries = layout.entries(table, tables.read_rows(table, layout.columns))
    kept = [entry for entry in entries if entry.split in SPLITS]
    for name, count in collections.Counter(entry.id for entry in kept).most_common(1):
        if count > 1:
            raise InputError(f"{table} lists {name} {count} times. List each image once.")
    classes = list(names.numbered("classes", (entry.label for entry in kept), "data.source"))
    description = f"{layout.title} in WILDS's layout, with its out-of-domain validation and test"
    made = published.source(kept, classes, attribute_column or layout.attribute, description, unit=layout.unit)
    reading = f"WILDS's {layout.title}"
    if others := collections.Counter(entry.split for entry in entries if entry.split not in SPLITS):
        reading += f", less {first_few([f'{count:,} {split}' for split, count in sorted(others.items())], 5)}"
    return dataclasses.replace(made, reading=reading)


def layout_of(table: Path) -> Layout | None:
    return next(
        (layout for layout in LAYOUTS if tables.is_table(table) and tables.has_columns(table, layout.columns)), None
    )


def _find(source: str) -> tuple[Layout, Path]:
    table: Path | None = Path(source).expanduser()
    if not (table and tables.is_table(table)):
        file_names = list(dict.fromkeys(layout.table for layout in LAYOUTS))
        table = folders.search(folders.as_folder(source), file_names, lambda path: layout_of(path) is not None)
    layout = table and layout_of(table)
    if not (table and layout):
        expected = "".join(f"\n  {each.title}: {each.table} with {', '.join(each.columns)}" for each in LAYOUTS)
        raise InputError(
            f"data.source: {source} has none of these tables:{expected}\n"
            "WILDS's Waterbirds and CelebA are data.name=waterbirds and data.name=celeba."
        )
    return layout, table


def _camelyon17(table: Path, rows: Sequence[Row]) -> list[Entry]:
    entries = []
    for row in rows:
        patient = f"{_number(row, 'patient'):03d}"  # A spreadsheet drops the zeros.
        slide = f"patient_{patient}_node_{_number(row, 'node')}"
        name = f"patches/{slide}/patch_{slide}_x_{_number(row, 'x_coord')}_y_{_number(row, 'y_coord')}.png"
        label = str(row.code("tumor", [["normal", "false"], ["tumor", "true"]]))
        hospital = _number(row, "center")
        split = HELD_OUT_HOSPITALS.get(hospital) or ("train", "id_val")[row.code("split", [["train"], ["id_val"]])]
        cells = {"hospital": str(hospital), "slide": str(_number(row, "slide"))}
        entries.append(Entry(name, table.parent / name, label, "", split, cells=cells, unit=patient))
    return entries


def _iwildcam(table: Path, rows: Sequence[Row]) -> list[Entry]:
    entries = []
    for row in rows:
        name = f"train/{row.filled('filename')}"  # whatever its split
        split = _word(row, "split", IWILDCAM_SPLITS)
        cells = {"location": str(_number(row, "location_remapped"))}
        sequence = str(_number(row, "sequence_remapped"))
        entries.append(Entry(name, table.parent / name, str(_number(row, "y")), "", split, cells=cells, unit=sequence))
    return entries


def _fmow(table: Path, rows: Sequence[Row]) -> list[Entry]:
    countries = tables.read_rows(folders.find(table.parent, ["country_code_mapping.csv"]), ("alpha-3", "region"))
    regions = {row.cells["alpha-3"].upper(): row.cells["region"] for row in countries}
    if (table.parent / f"images/rgb_img_{len(rows)}.png").exists():
        raise InputError(f"{table} has fewer rows than there are images, which go by their row's number. Restore it.")
    entries = []
    for number, row in enumerate(rows):
        name = f"images/rgb_img_{number}.png"
        split = _word(row, "split", (*SPLITS, "seq"))
        if split == "seq":  # sequestered
            continue
        year = _year(row)
        if year not in FMOW_YEARS[split]:
            split = "of other years than their split's"
        cells = {"region": regions.get(row.cells["country_code"].upper()) or "Other", "year": str(year)}
        entries.append(Entry(name, table.parent / name, row.filled("category"), "", split, cells=cells))
    return entries


def _year(row: Row) -> int:
    """Returns the year in UTC. Of a date that a spreadsheet has respelt, only the year need be clear."""
    text = row.cells["timestamp"]
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.datetime.fromisoformat(text).utctimetuple().tm_year
    year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", text)
    if not year:
        raise row.error(f"timestamp is {text!r}, which has no year of four digits.")
    return int(year[0])


def _number(row: Row, column: str) -> int:
    digits = re.fullmatch(r"(\d{1,18})([.,]0*)?", row.filled(column))
    if not digits:
        raise row.error(f"{column} is {row.cells[column]!r}, but must be a whole number.")
    return int(digits[1])


def _word(row: Row, column: str, allowed: Sequence[str]) -> str:
    word = row.filled(column).lower()
    if word not in allowed:
        raise row.error(f"{column} is {row.cells[column]!r}, but must be one of {', '.join(allowed)}.")
    return word


LAYOUTS = (
    Layout(
        "Camelyon17",
        "metadata.csv",
        ("patient", "node", "x_coord", "y_coord", "tumor", "slide", "center", "split"),
        _camelyon17,
        attribute="hospital",
        unit="patient",
    ),
    Layout(
        "iWildCam",
        "metadata.csv",
        ("filename", "y", "split", "location_remapped", "sequence_remapped"),
        _iwildcam,
        attribute="location",
        unit="sequence",
    ),
    Layout("FMoW", "rgb_metadata.csv", ("category", "split", "timestamp", "country_code"), _fmow, attribute="region"),
)
