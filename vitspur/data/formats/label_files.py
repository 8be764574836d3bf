"""Folders are not taken for classes while a file among them may hold the real labels."""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats import folders, names, tables
from vitspur.data.formats.image_index import ImageIndex
from vitspur.data.formats.layouts import BY_FOLDERS, DOCUMENTS, MAX_DEPTH, NO_LABELS
from vitspur.errors import InputError

SAMPLED_FILES = 50
SAMPLED_CHARACTERS = 1 << 16
# COCO's and CVAT's, whose images may go by number alone.
ANNOTATION_KEYS = re.compile(r'"(category_id|image_id)"\s*:|<(image|box|tag) [^>]*\b(name|label)=')
LABEL_KEY = re.compile(
    r'<object>|[<"](labels?|class(es|_?name|_?title)?|categor(y|ies)|species|diagnosis)"?\s*[>:]', re.IGNORECASE
)
LABEL_VALUE = re.compile(
    r'(?:name|label|class|title|categor|species|diagnosis)\w*"?\s*[>:][\s\["]*([^"<,}\]]+)', re.IGNORECASE
)
YOLO_BOX = re.compile(r"\d+( [01]?\.\d+){4}")
LABEL_COLUMN = re.compile(r"(.*_)?(labels?|class|category|target|diagnosis|species|y)(_.*)?")


def refuse_unread(index: ImageIndex) -> None:
    by_stem = {path.stem: path for path in index.images} | {path.name: path for path in index.images}
    beside = [path for path in index.files if not folders.is_image(path) and not NO_LABELS.search(path.name)]
    of_one_image = [path for path in beside if path.stem in by_stem and path.suffix.lower() in (*DOCUMENTS, ".txt")]
    every_folder = {name for folder in {path.parent for path in index.images} for name in folder.parts}
    for path in of_one_image[:: 1 + len(of_one_image) // SAMPLED_FILES]:
        if _gives_another_label(path, {*path.parent.parts, *by_stem[path.stem].parent.parts}):
            raise _unread(path)
    for path in beside:
        if path.stem in by_stem or len(path.relative_to(index.root).parents) > MAX_DEPTH:
            continue
        if path.suffix.lower() in DOCUMENTS and _describes_images(path, by_stem, every_folder):
            raise _unread(path)
        if tables.is_table(path) and tables.kind(path) != ".txt" and _has_a_row_an_image(path, index.images):
            raise _unread(path)


def _unread(path: Path) -> InputError:
    return InputError(
        f"data.source: {path} may hold the images' labels, in a form that vitspur does not read. "
        f"List the images in a CSV of path,label, or for a folder of WILDS set data.name=wilds. {BY_FOLDERS}"
    )


def _start(path: Path, limit: int) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limit)


def _gives_another_label(path: Path, own_folders: set[str]) -> bool:
    """Tells whether the file is a VOC, LabelMe or YOLO annotation that does more than repeat the folder's name."""
    text = _start(path, SAMPLED_CHARACTERS)
    if path.suffix.lower() == ".txt":
        return bool(YOLO_BOX.match(text))
    values = {names.look(value) for value in LABEL_VALUE.findall(text)}
    return bool(LABEL_KEY.search(text)) and not values & set(map(names.look, own_folders))


def _describes_images(path: Path, by_stem: dict[str, Path], every_folder: set[str]) -> bool:
    text = _start(path, tables.MAX_BYTES)
    if ANNOTATION_KEYS.search(text):
        return True
    words = (match[0].strip() for match in re.finditer(r'[^"<>/\\]+', text))
    mentions = (word for word in words if word in by_stem and (len(word) > 4 or not word.isdecimal()))
    return len(list(itertools.islice(mentions, 2))) > 1 and not _only_lists(text, every_folder)


def _only_lists(text: str, every_folder: set[str]) -> bool:
    """Tells whether the JSON is only a list of images, or a list for each folder as in Food-101."""
    with contextlib.suppress(ValueError, RecursionError):
        content = json.loads(text)
        lists = list(content.values()) if isinstance(content, dict) and content.keys() <= every_folder else [content]
        return all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists)
    return False


def _has_a_row_an_image(path: Path, images: Sequence[Path]) -> bool:
    """Tells whether the table describes the images without naming them, as Camelyon17's does."""
    with contextlib.suppress(csv.Error):
        header = tables.widest_header(path)
        if header is None or len(header.names) < 2 or "prediction" in header.names:
            return False
        if {"first", "second"} <= set(header.names):  # the pairs of `data.pairs`
            return False
        places = [place for place, name in enumerate(header.names) if name not in header.nested][:1]
        rows = sum(1 for _ in itertools.islice(header.rows(places), len(images)))
        has_labels = any(map(LABEL_COLUMN.fullmatch, header.names))
        return rows > len({path.parent for path in images}) and (has_labels or 2 * rows >= len(images))
    return False
