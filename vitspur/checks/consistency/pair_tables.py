"""`data.pairs` names the paper's birds on land and on water, or a CSV of the user's own pairs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vitspur.data.datasets import waterbirds
from vitspur.data.formats import folders, layouts, names, path_table, tables
from vitspur.data.records import SPLIT_NAMES, SPLITS, Record, Source
from vitspur.errors import InputError, suggest

KEY = "data.pairs"
COLUMNS = ["first", "second", "label"]


class Listed(NamedTuple):
    """Holds two images of one class. Their split is empty if it is not known."""

    first: Record
    second: Record


def read(location: str, source: Source, correct_labels: bool) -> tuple[list[Listed], bool]:
    """Returns the pairs, and whether they were in the paper's layout."""
    folder, table = layouts.locate(location, KEY, COLUMNS)
    if table and (tables.has_columns(table, COLUMNS) or not (folder / "land_bg").is_dir()):
        return list(_own_pairs(table, source)), False
    land = folders.search(folder, ["land_bg"], Path.is_dir)
    table = table or (land and land.with_name("metadata.csv"))
    if not table or not table.is_file():
        raise InputError(
            f"{KEY}: {location} holds neither a CSV with the columns {', '.join(COLUMNS)}, nor metadata.csv beside "
            "land_bg and water_bg. Name one of the two."
        )
    return list(_bird_pairs(table, source, correct_labels)), True


def _own_pairs(table: Path, source: Source) -> Iterator[Listed]:
    rows = _rows(table, COLUMNS)
    has_split = any(row.cells["split"] for row in rows)
    lines: dict[tuple[Path, ...], int] = {}
    path_table.check_split_column(rows, "split")
    numbers = {name: number for number, name in enumerate(source.classes)}
    for row in rows:
        (label,) = names.truths_like([names.as_name(row.filled("label"))], source.classes)
        if label not in numbers:
            raise row.error(f"the data has no class {label!r}. {suggest(label, source.classes)}")
        split = SPLITS[row.code("split", SPLIT_NAMES)] if has_split else ""
        listed = row.filled("first"), row.filled("second")
        paths = tuple(table.parent / name.replace("\\", "/") for name in listed)
        if paths[0] == paths[1]:
            raise row.error("first and second are the same image. Name two that differ in the attribute.")
        if lines.setdefault(paths, row.line) != row.line:
            raise row.error(f"this pair is on line {lines[paths]} too. List each pair once.")
        yield Listed(*(Record(name, path, numbers[label], 0, split) for name, path in zip(listed, paths, strict=True)))


def _bird_pairs(table: Path, source: Source, correct_labels: bool) -> Iterator[Listed]:
    if source.classes != waterbirds.CLASSES:
        raise InputError(
            f"{KEY}: {table} lists Waterbirds' pairs, but the data's classes are not landbird and waterbird. "
            f"Give a CSV with the columns {', '.join(COLUMNS)}."
        )
    in_dataset = {record.id.replace("\\", "/"): record for record in source.records}
    for listed, row in tables.by_key(_rows(table, ["img_filename", "y"]), "img_filename").items():
        name = listed.replace("\\", "/")
        label = row.code("y", [[word] for word in waterbirds.CLASSES])
        if correct_labels and waterbirds.species(name) in waterbirds.MISLABELLED:
            label = 0
        split = SPLITS[row.code("split", SPLIT_NAMES)] if row.cells["split"] else ""
        if bird := in_dataset.get(name):
            if bird.label != label:
                raise row.error(
                    f"{name} is a {source.classes[label]} here, but a {source.classes[bird.label]} in data.source. "
                    "If one of the two has corrected labels, set data.correct_labels=True."
                )
            split = bird.split  # Only the dataset knows what was trained on.
        halves = (f"{place}_bg/images/{name}" for place in waterbirds.PLACES)
        yield Listed(*(Record(half, table.parent / half, label, 0, split) for half in halves))


def _rows(table: Path, columns: list[str]) -> list[tables.Row]:
    _, rows = tables.read_table(table, columns, optional=["split"])
    if not rows:
        raise InputError(f"{KEY}: {table} has a header but no rows.")
    return rows
