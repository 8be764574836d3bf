"""Some datasets give their splits as plain lists of images, such as Food-101's meta/test.txt."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vitspur.data.formats import tables
from vitspur.data.formats.image_index import ImageIndex
from vitspur.data.formats.listing import Listing
from vitspur.data.records import SPLITS, SkippedRow
from vitspur.errors import InputError, first_few

SAMPLED_BYTES = 1 << 16
LONGEST_PLAIN_NUMBER = 4  # digits. A longer one may be an image's name, and a shorter one a label.


def naming_images(paths: Sequence[Path], index: ImageIndex) -> list[Path]:
    """Returns the files that begin by naming two images or more."""

    def first_images(path: Path) -> set[Path]:
        return {matches[0] for matches, _ in _mentions(_lines(path, SAMPLED_BYTES), index)}

    return [path for path in paths if len(first_images(path)) > 1]


def apply(listing: Listing, lists: Mapping[Path, str], index: ImageIndex, by_folders: bool) -> None:
    """Gives the entries the lists' splits. If one list is for training, the images that none has are left out.

    With `by_folders`, whatever else a list says of an image must agree with its class.
    """
    labels = {entry.image: entry.label for entry in listing.entries}
    listed: dict[Path, set[str]] = {}
    spelt: dict[tuple[Path, str], str] = {}  # by image and split: the shortest name of a list that has it
    for path, split in lists.items():
        name = path.name.partition(".")[0]
        rest_by_class: dict[str, str] = {}
        for matches, rest in _mentions(_lines(path, tables.MAX_BYTES), index):
            if len(matches) > 1:
                several = first_few(list(map(str, matches)), 3)
                raise InputError(f"data.source: a line of {path} could mean any of {several}. List longer paths.")
            image = matches[0]
            listed.setdefault(image, set()).add(split)
            spelt[image, split] = min(name, spelt.get((image, split), name), key=len)
            if by_folders and image in labels and rest_by_class.setdefault(labels[image], rest) != rest:
                raise InputError(
                    f"data.source: {path} says more of its images than their folders do. If it holds their labels, "
                    "give it a header, and set data.path_column and data.label_column. "
                    "Else set data.infer_layout=False."
                )
    if both := [str(image) for image, splits in listed.items() if {"train", "test"} <= splits]:
        raise InputError(
            f"data.source: {first_few(list(map(str, lists)))} have {first_few(both, 2)} for training and for test. "
            "List the images of one division in a table, or set data.infer_layout=False."
        )
    if "train" in lists.values():
        unlisted = [entry for entry in listing.entries if entry.image not in listed]
        listing.skipped += [
            SkippedRow(entry.line, entry.id, "unlisted: no list of a split has it") for entry in unlisted
        ]
        listing.entries = [entry for entry in listing.entries if entry.image in listed]
    for place, entry in enumerate(listing.entries):
        if entry.image in listed:
            split = max(listed[entry.image], key=SPLITS.index)
            listing.entries[place] = entry._replace(split=split, split_name=spelt[entry.image, split])


def _lines(path: Path, limit: int) -> list[str]:
    if tables.kind(path) in tables.PARQUET + tables.WORKBOOK or tables.kind(path) != path.suffix.lower():
        header = tables.widest_header(path)
        if header is None:
            return []
        places = [place for place, name in enumerate(header.names) if name not in header.nested]
        return ["\t".join(cells) for _, cells, _ in itertools.islice(header.rows(places), limit // 64)]
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(limit)
    return text.split('"') if path.suffix.lower() == ".json" else text.splitlines()


def _mentions(lines: Sequence[str], index: ImageIndex) -> Iterator[tuple[list[Path], str]]:
    """Yields the images that each line may name, and the rest of the line. A bare number counts only by itself."""
    for line in filter(None, map(str.strip, lines)):
        cells = [cell.strip(' "') for cell in re.split(r'[,;\t|]|": ', line[:4096])]
        words = [*cells, line.rpartition(" ")[0], *line[:4096].split()]
        for word in filter(None, words):
            if word.isdecimal() and len(word) <= LONGEST_PLAIN_NUMBER and word != line:
                continue
            if matches := index.find(word):
                yield matches, line.replace(word, "", 1).strip()
                break
