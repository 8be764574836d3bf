"""An annotation file names images that lie nearby. An image's labels are those of what is marked in it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vitspur.data.formats import split_names, tables
from vitspur.data.formats.catalogues import base
from vitspur.data.formats.catalogues.base import Catalogue, Item
from vitspur.data.formats.image_index import ImageIndex
from vitspur.errors import InputError, first_few


class Annotated(NamedTuple):
    file_name: str
    labels: Sequence[str]
    cells: Mapping[str, str]  # its own fields, and the attributes of what is marked in it
    split: str = ""


class Annotations(NamedTuple):
    """Holds what one file says."""

    images: Sequence[Annotated]
    classes: Sequence[str]  # in its own order


def content(path: Path) -> bytes:
    if path.stat().st_size > tables.MAX_BYTES:
        raise InputError(
            f"{path} is over the limit of {tables.MAX_BYTES >> 20} MiB for annotations. Name the file of the held-out "
            "images, or list the images in a CSV of path,label."
        )
    return path.read_bytes()


def shared(attributes: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Returns the attributes of an image's marks. One on which they differ has all its values."""
    values: dict[str, set[str]] = {}
    for cells in attributes:
        for name, value in cells.items():
            values.setdefault(name, set()).add(value)
    return {name: "+".join(sorted(filter(None, found))) for name, found in values.items()}


def catalogue(kind: str, by_file: Mapping[Path, Annotations], root: Path, index: ImageIndex) -> Catalogue:
    splits = {path: base.split_of(path, root) for path in by_file}
    if len(set(splits.values())) < len(splits) or (len(splits) > 1 and "" in splits.values()):
        listed = first_few([str(path) for path in by_file])
        raise InputError(f"data.source holds several annotation files ({listed}), and not one a split. Name one.")
    items = []
    for path, annotations in by_file.items():
        for split in dict.fromkeys(image.split or splits[path] for image in annotations.images):
            images = [image for image in annotations.images if (image.split or splits[path]) == split]
            found = index.resolve([image.file_name for image in images], path.parent, split_names.of(split))
            for image, file in zip(images, found, strict=True):
                cells = {**image.cells, "label": base.as_list(dict.fromkeys(image.labels))}
                items.append(Item(image.file_name, file, path, cells, split))
    if len({item.id for item in items}) < len({item.image for item in items}):  # Each split may have a 1.jpg.
        items = [item._replace(id=f"{item.split}/{item.id}") for item in items]
    classes = list(dict.fromkeys(name for annotations in by_file.values() for name in annotations.classes))
    description = f"{kind} ({first_few([base.relative_name(path, root) for path in by_file], 3)})"
    return Catalogue(description, base.columns_of(items), "label", lambda wanted: items, ["label"], {"label": classes})
