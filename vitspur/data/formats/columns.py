"""Where the config names none, a table's columns for the path, the label and the split are told by what they hold."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from vitspur.data.formats import folders, label_sets, names, split_names, tables
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.image_index import ImageIndex
from vitspur.data.formats.sheets import Header
from vitspur.errors import InputError, first_few

# As a column's setting: do not read it, even if the table has it.
NO_COLUMN = "none"
# As `data.label_column`: the folder that each image is in.
FOLDER = "folder"
SAMPLED = 200  # rows
LABELS = ("labels", "class", "class_name", "category", "target", "diagnosis")
LISTS = ("finding_labels", "findings", "finding", "tags", "classes")
PATH = re.compile(r".*(path|file|image|img|photo|picture|fname).*|(.*_)?(id|name)(_code)?")
NOT_PATH = re.compile(r".*(mask|segment|thumb|url|background|place).*")
# As fastai and CUB mark their splits, with True and False.
FLAG = re.compile(r"is_(train|training|val|valid|validation|test|testing)(_image|_set)?")


class Sample:
    """Holds a table's first rows, by column."""

    def __init__(self, path: Path, named: dict[str, str], empty: bool = False) -> None:
        self.path = path
        self.cells = dict[str, list[str]]()
        self.nested: Collection[str] = ()
        if empty:
            return
        given = {tables.heading(name) for name in (named["path"], named["label"]) if name}
        with contextlib.suppress(csv.Error):
            if header := _likeliest_header(path, given):
                self.nested = header.nested
                distinct = [name for name in header.names if name and header.names.count(name) == 1]
                plain = [name for name in distinct if name not in self.nested]
                rows = list(itertools.islice(tables.each_row(path, plain, (), Faults()), SAMPLED)) if plain else []
                self.cells = {name: [row.cells[name] for row in rows] for name in plain}

    def path_column(self, index: ImageIndex | None) -> str:
        """Returns the column that names the images, or nothing."""
        if known := next((name for name in ("path", "file_name") if name in self.cells), ""):
            return known
        columns = {name: [*filter(None, cells)] for name, cells in self.cells.items() if not NOT_PATH.fullmatch(name)}
        candidates = [
            name
            for name, cells in columns.items()
            if _most(cell.lower().endswith(folders.IMAGE_SUFFIXES) for cell in cells)
        ]
        ids = [name for name, cells in columns.items() if PATH.fullmatch(name) and 2 * len(set(cells)) > len(cells)]
        if not (index or candidates) and len(ids) == 1:  # Stored predictions need no images.
            return ids[0]
        if index and len(candidates) != 1:
            candidates = [name for name in candidates or ids if _most(bool(index.find(cell)) for cell in columns[name])]
        # Two columns may have the same image, under its whole path and under its name.
        stems = {tuple(Path(cell.replace("\\", "/")).stem for cell in columns[name]) for name in candidates}
        if len(stems) > 1:
            raise InputError(f"{self.path} names images in {first_few(candidates)}. Pick one with data.path_column.")
        return max(candidates, key=lambda name: len(columns[name][0]), default="")

    def label_column(self, path_column: str, taken: Collection[str]) -> str:
        """Returns the label's column, or with commas between them one for each class, or nothing."""
        if "label" in self.cells:
            return "label"
        free = {name: cells for name, cells in self.cells.items() if name not in (path_column, *taken)}
        in_folders = [Path(cell.replace("\\", "/")).parent.name for cell in self.cells[path_column]]
        known = [name for name in LABELS if name in free]
        # Such as a class's name and its number
        if known and all(_one_to_one(free[known[0]], free[name]) for name in known):
            return min(known, key=lambda name: all(map(str.isdecimal, free[name])))
        ticks = {
            name: [names.TRUTHS.get(names.as_name(cell).lower()) for cell in cells] for name, cells in free.items()
        }
        ticks = {  # A stray cell is refused later, by its line.
            name: column
            for name, column in ticks.items()
            if _most(tick is not None for tick in column) and not FLAG.fullmatch(name)
        }
        has_one_tick_a_row = _most(sum(map(bool, row)) == 1 for row in zip(*ticks.values(), strict=True))
        if len(ticks) > 1 and not known and has_one_tick_a_row:
            return ",".join(ticks)
        if any(in_folders) and not split_names.of(in_folders[0]):
            return next((name for name, cells in free.items() if cells == in_folders), "")
        return ""

    def columns_of_labels(self, path_column: str, taken: Collection[str], known: Sequence[str]) -> str:
        """Returns the columns of images that may have several labels, with commas between them, or nothing."""
        free = [name for name in self.cells if name not in (path_column, *taken)]
        if named := label_sets.columns_named_after(known, free):
            return ",".join(named)
        if listing := [name for name in ("label", *LABELS, *LISTS) if name in (*free, *self.nested)]:
            return listing[0]
        marks = {*label_sets.MARKS, label_sets.UNCERTAIN, ""}
        marked = [name for name in free if _most(names.as_name(cell).lower() in marks for cell in self.cells[name])]
        return "" if known else ",".join(name for name in marked if not FLAG.fullmatch(name))

    def split_column(self, taken: Collection[str]) -> str:
        """Returns the column that divides the rows into training and other splits, or nothing."""
        candidates = []
        for name, cells in self.cells.items():
            if name not in taken and cells and (FLAG.fullmatch(name) or any(map(split_names.of, cells))):
                values = {row.cells[name] for row in tables.each_row(self.path, [*self.cells], (), Faults())}
                splits = {split_in(name, value) for value in values if value}
                if "train" in splits and "" not in splits and len(splits) > 1 and len(values) < 10:
                    candidates.append(name)
        if len(candidates) > 1:
            raise InputError(f"{self.path} has splits in {first_few(candidates)}. Pick one with data.split_column.")
        return candidates[0] if candidates else ""


def split_in(column: str, cell: str) -> str:
    """Returns the split that a cell names, or that it marks as true or false; or nothing."""
    flag = FLAG.fullmatch(tables.heading(column))
    truth = names.TRUTHS.get(names.as_name(cell).lower()) if flag else None
    if flag is None or truth is None:
        return split_names.of(cell)
    flagged = split_names.of(flag[1])
    if truth:
        return flagged
    return "test" if flagged == "train" else "train"


def _likeliest_header(path: Path, given: set[str]) -> Header | None:
    """A title above the header has fewer cells. So has a line that is cut at another separator."""

    def likelihood(header: Header) -> tuple[int, int]:
        names_an_image = any(name.endswith(folders.IMAGE_SUFFIXES) for name in header.names)
        cells = 0 if names_an_image else sum(map(bool, header.names))
        return len(given & set(header.names)), cells

    headers = tables.headers(path)
    possible = [header for header in headers if given & set(header.names) or any(map(PATH.fullmatch, header.names))]
    return max(possible, key=likelihood, default=None)


def _most(truths: Iterable[bool]) -> bool:
    listed = list(truths)
    return sum(listed) > 0.8 * len(listed)


def _one_to_one(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
