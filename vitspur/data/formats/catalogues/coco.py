"""COCO's JSON lists images, categories, and the annotations that join them. Camera traps and Roboflow use it too."""

import collections
import json
import mmap
from pathlib import Path
from typing import Any

from vitspur.data.formats import sheets
from vitspur.data.formats.catalogues import annotations, base
from vitspur.data.formats.catalogues.annotations import Annotated, Annotations
from vitspur.errors import InputError, first_line

TITLE = "COCO annotations"
KEYS = (b'"categories"', b'"annotations"', b'"file_name"', b'"category_id"')


def recognises(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return all(text.find(key) >= 0 for key in KEYS)


def read(path: Path) -> Annotations:
    content = annotations.content(path)
    try:
        return _parsed(json.loads(content))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"something in it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"Cannot read {path} as COCO JSON: {cause}. Export it again.") from None


def _parsed(coco: dict[str, Any]) -> Annotations:
    categories = _by_id(coco["categories"], "categories")
    names = {key: sheets.as_cell(category["name"]).strip() for key, category in categories.items()}
    images = _by_id(coco["images"], "images")
    marks = collections.defaultdict(list)
    for annotation in coco["annotations"]:
        image, category = (sheets.as_cell(annotation[key]) for key in ("image_id", "category_id"))
        if image not in images or category not in categories:
            raise ValueError(f"an annotation has the image {image} and the category {category}, and one is not listed")
        if not names[category]:
            raise ValueError(f"the category {category} has no name")
        attributes = annotation.get("attributes")
        cells = base.cells_of(attributes) if isinstance(attributes, dict) else {}
        marks[image].append((names[category], cells))
    annotated = [
        Annotated(
            str(image["file_name"]),
            [label for label, _ in marks[key]],
            annotations.shared(cells for _, cells in marks[key]) | base.cells_of(image),
        )
        for key, image in images.items()
    ]
    in_order = sorted(categories, key=lambda key: (len(key), key))
    return Annotations(annotated, [names[key] for key in in_order])


def _by_id(records: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    by_id = {sheets.as_cell(record["id"]): record for record in records}
    if len(by_id) < len(records):
        raise ValueError(f"two of its {kind} have one id")
    return by_id
