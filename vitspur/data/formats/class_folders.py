"""Images may be sorted into a folder for each class, and perhaps first into a folder for each split."""

import collections
import logging
from collections.abc import Iterator
from pathlib import Path

from vitspur.data.formats import folders
from vitspur.data.records import SPLIT_NAMES, SPLITS, Entry
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

SPLIT_FOLDERS = {name: split for split, names in zip(SPLITS, SPLIT_NAMES, strict=True) for name in names}


def read(folder: Path, subfolder_is_attribute: bool, needs_training: bool = True) -> list[Entry]:
    paths = list(folders.images_below(folder))
    if not paths:
        raise InputError(f"data.source: there are no images in {folder}. Give a CSV, or a folder for each class.")
    root = _root(folder, paths)
    parts = [path.relative_to(root).parts for path in paths]
    levels = ["split", "class"] if _is_by_split(root, parts, needs_training) else ["class"]
    if levels == ["class"] and _has_splits_within_classes(root, parts, 3 + subfolder_is_attribute):
        levels.append("split")
    if SPLIT_FOLDERS.get(folder.absolute().name.lower()) == "train" and (beside := _other_splits(folder.absolute())):
        log.warning(f"{first_few(beside)} beside {folder} will not be read. To use it, name the folder above.")
    return list(_entries(root, paths, levels + ["attribute"] * subfolder_is_attribute))


def _other_splits(training: Path) -> list[str]:
    return [name for name, split in SPLIT_FOLDERS.items() if split != "train" and training.with_name(name).is_dir()]


def _has_splits_within_classes(root: Path, paths: list[tuple[str, ...]], depth: int) -> bool:
    """Tells the layout cat/train/1.jpg. Refuses split folders at another `depth`, lest test images be trained on."""
    splits: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
    for parts in paths:
        for level, name in enumerate(parts[:-1]):
            if level and name.lower() in SPLIT_FOLDERS:
                splits[parts[:level]].add(SPLIT_FOLDERS[name.lower()])
    divided = [parent for parent, found in splits.items() if "train" in found and len(found) > 1]
    if divided and not all(len(parts) == depth and parts[1].lower() in SPLIT_FOLDERS for parts in paths):
        raise InputError(
            f"data.source: {root.joinpath(*divided[0])} has folders for splits. If it is the dataset, name it instead "
            f"of {root}. Otherwise lay the images out as <split>/<class>/image.jpg, or list them in a CSV."
        )
    return bool(divided)


def _root(folder: Path, paths: list[Path]) -> Path:
    """Returns the folder below the single folders in which archives wrap their content."""
    while len(tops := {path.relative_to(folder).parts[0] for path in paths}) == 1 and folder != paths[0].parent:
        folder /= tops.pop()
    return folder


def _is_by_split(root: Path, paths: list[tuple[str, ...]], needs_training: bool) -> bool:
    tops = sorted({parts[0] for parts in paths})
    others = [top for top in tops if top.lower() not in SPLIT_FOLDERS]
    training = [parts for parts in paths if SPLIT_FOLDERS.get(parts[0].lower()) == "train"]
    if needs_training and not others and not training:
        raise InputError(f"data.source: {root} has {first_few(tops)}, but no training folder. Add one called train.")
    # Beside car and bus, a folder called train that holds only images is a class.
    if others and any(len(parts) > 2 for parts in training):
        raise InputError(
            f"data.source: beside its training folder, {root} has {first_few(others)}. "
            "Its folders must be all splits (train, val, test), or all classes. If train is a class, rename it."
        )
    return not others


def _entries(root: Path, paths: list[Path], levels: list[str]) -> Iterator[Entry]:
    for path in paths:
        relative = path.relative_to(root)
        names = dict(zip(levels, relative.parts[:-1], strict=False))
        if len(names) < len(levels):
            layout = "/".join(f"<{level}>" for level in levels)
            raise InputError(
                f"data.source: {path} is in no {levels[len(names)]} folder. The layout is {layout}/image.jpg, "
                "with two classes or more. Move the image, or name the folder above the classes, or a CSV."
            )
        if not _is_utf8(relative):
            raise InputError(f"data.source: the name {relative.as_posix()!r} is not UTF-8. Rename it.")
        split = SPLIT_FOLDERS[names["split"].lower()] if "split" in names else "train"
        yield Entry(relative.as_posix(), path, names["class"], names.get("attribute", ""), split)


def _is_utf8(path: Path) -> bool:
    return str(path).encode(errors="replace").decode() == str(path)
