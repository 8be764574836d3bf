"""Images may be sorted into a folder for each class, and perhaps first into a folder for each split."""

import collections
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitspur.data.formats import folders, split_names
from vitspur.data.formats.listing import Listing
from vitspur.data.records import Entry, SkippedRow
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

UNLABELLED = re.compile(r"(?:.*[ _-])?(?:pred|predict|predictions?|unlabell?ed|unknown|inference)(?:[ _-].*)?")
NO_CLASS = re.compile(r"(?:.*[ _-])?(?:images?|imgs?|part|batch|fold)[ _-]?\d+")
# Subfolders that only share out a class's images, or say when they were taken.
NO_LEVEL = re.compile(rf"{NO_CLASS.pattern}|(?:19|20)\d\d(?:[ _.-]?\d\d){{0,2}}")
WRAPPERS = ("images", "imgs", "jpegimages")
# MetaShift's folders
IN_CONTEXT = re.compile(r"(.+?) ?\((.+)\)")

Parts = tuple[str, ...]


def read(folder: Path, subfolder_is_attribute: bool, needs_training: bool = True) -> list[Entry]:
    """Takes the folders' names literally."""
    paths = list(folders.images_below(folder, lambda path: path.suffix.lower() in folders.PILLOW_SUFFIXES))
    root = _root(folder, paths)
    parts = [path.relative_to(root).parts for path in paths]
    return list(_entries(root, paths, parts, _levels(folder, root, parts, subfolder_is_attribute, needs_training)))


def fill(
    listing: Listing, folder: Path, paths: list[Path], by_subfolder: bool | None, needs_training: bool
) -> list[Parts]:
    """Lists the images, and returns for each the folders below those that were read.

    It knows other spellings of the splits too. Unless `by_subfolder` is False, cat(indoor) gives an attribute.
    """
    root = _root(folder, paths)
    plain = _with_plain_splits(listing, root, paths)
    paths = list(plain)
    parts = list(plain.values())
    levels = _levels(folder, root, parts, bool(by_subfolder), needs_training)
    entries = list(_entries(root, paths, parts, levels))
    listing.reading = f"folders, as {'/'.join(f'<{level}>' for level in levels)}/image"
    subfolders = [path_parts[len(levels) : -1] for path_parts in parts]
    if by_subfolder is not False and (with_context := _in_context(entries, subfolders)):
        entries = with_context
        subfolders = [() for _ in entries]
        listing.reading += ", with the attribute from names such as cat(indoor)"
    classes = sorted({entry.label for entry in entries})
    if all(NO_CLASS.fullmatch(name.lower()) for name in classes):
        raise InputError(
            f"data.source: {first_few(classes)} in {root} look like parts of a download, not classes. Name the table "
            "of labels, or set data.infer_layout=False."
        )
    listing.entries = entries
    return subfolders


def refuse_two_levels(entries: Sequence[Entry], subfolders: Sequence[Parts]) -> None:
    """Refuses subfolders that could be the classes: those that several folders share, or that sort all images."""
    for depth in range(max(map(len, subfolders), default=0)):
        pairs = {
            (entry.label, below[depth])
            for entry, below in zip(entries, subfolders, strict=True)
            if below[depth:] and not NO_LEVEL.fullmatch(below[depth].lower())
        }
        names = sorted({name for _, name in pairs})
        sort_all = all(below[depth:] for below in subfolders) and len(pairs) > len({label for label, _ in pairs})
        are_shared = len(names) < len(pairs)
        are_words = not any(re.search(r"\d", name) for name in names)
        if len(names) > 1 and (are_shared or (sort_all and are_words)):
            raise InputError(_on_levels(entries, subfolders))


def _on_levels(entries: Sequence[Entry], subfolders: Sequence[Parts]) -> str:
    levels = [{entry.label for entry in entries}]
    levels += [
        {folder_names[depth] for folder_names in subfolders if folder_names[depth:]}
        for depth in range(max(map(len, subfolders)))
    ]
    listed = "; ".join(f"level {number} has {first_few(sorted(names), 4)}" for number, names in enumerate(levels, 1))
    return (
        f"data.source has {len(levels)} levels of folders, of which more than one could be the class: {listed}. "
        "If it is the first, set data.attribute_column to `subfolder`, or to `none` to ignore the second. "
        "Otherwise name a folder further down, or list the images in a CSV of path,label."
    )


def _levels(folder: Path, root: Path, parts: list[Parts], by_subfolder: bool, needs_training: bool) -> list[str]:
    levels = ["split", "class"] if _is_by_split(root, parts, needs_training) else ["class"]
    if levels == ["class"] and _has_splits_within_classes(root, parts, 4 if by_subfolder else 3):
        levels.append("split")
    if split_names.of(folder.absolute().name) == "train" and (beside := _other_splits(folder.absolute())):
        log.warning(f"{first_few(beside)} beside {folder} will not be read. To use it, name the folder above.")
    if by_subfolder:
        levels.append("attribute")
    return levels


def _other_splits(training: Path) -> list[str]:
    beside = split_names.among({path.name for path in folders.children(training.parent) if path.is_dir()})
    return sorted(name for name, split in beside.items() if split != "train" and training.name in beside)


def _with_plain_splits(listing: Listing, root: Path, paths: list[Path]) -> dict[Path, Parts]:
    """Returns each image's folders with the splits under their plain names, less wrappers and unlabelled images."""
    parts_by_path = {path: path.parts[len(root.parts) :] for path in paths}
    for depth in range(max(map(len, parts_by_path.values())) - 1):
        names = {parts[depth] for parts in parts_by_path.values() if parts[depth + 1 :]}
        if splits := split_names.among(names):
            break
    else:  # An audit may be given held-out splits alone.
        depth = 0
        names = {parts[0] for parts in parts_by_path.values()}
        splits = {name: split_names.of(name) for name in names}
        if "" in splits.values() or len(set(splits.values())) < 2:
            splits = {}

    inside = collections.defaultdict(set)
    for parts in (parts for parts in parts_by_path.values() if parts[depth + 1 :]):
        inside[parts[depth]].add(parts[depth + 1])
    wraps = {name: len(children) == 1 for name, children in inside.items()}
    for path, parts in parts_by_path.items():
        above = parts[:depth]
        below = parts[depth + 1 :]
        if below and parts[depth] in splits:
            # As in seg_train/seg_train/forest. In train/train/1.jpg beside train/bus, the second is a class.
            if below[1:] and wraps[parts[depth]] and split_names.of(below[0]) == splits[parts[depth]]:
                below = below[1:]
            parts = (*above, splits[parts[depth]], *below)
        parts_by_path[path] = (
            (parts[0], *(name for name in parts[1:-1] if name.lower() not in WRAPPERS), parts[-1])
            if parts[1:]
            else parts
        )
    if depth or not splits:
        return parts_by_path
    if others := sorted(name for name in names - splits.keys() if not UNLABELLED.fullmatch(name.lower())):
        raise InputError(
            f"data.source: beside its training folder, {root} has {first_few(others)}. Its folders must be all splits "
            "(train, val, test), or all classes. If they are classes, set data.infer_layout=False."
        )
    labelled = {
        parts[0]
        for parts in parts_by_path.values()
        if parts[2:] and parts[0] in split_names.PLAIN and not UNLABELLED.fullmatch(parts[1].lower())
    }
    if "train" in labelled:  # A competition's test images have no classes.
        for path in [path for path, parts in parts_by_path.items() if parts[1:] and parts[0] not in labelled]:
            listing.skipped.append(
                SkippedRow(0, path.relative_to(root).as_posix(), "in no class folder: it has no label")
            )
            del parts_by_path[path]
    return parts_by_path


def _in_context(entries: list[Entry], below: Sequence[Parts]) -> list[Entry] | None:
    """Returns the entries with cat(indoor) read as a class and an attribute, if all their folders are named so."""
    matches = []
    for entry, deeper in zip(entries, below, strict=True):
        own = IN_CONTEXT.fullmatch(entry.label)
        inner = IN_CONTEXT.fullmatch(entry.attribute or "".join(deeper[:1]))
        prefixed = re.fullmatch(rf"{re.escape(entry.label)}[ _-]+(.+)", entry.attribute)
        if inner and inner[1] == entry.label:
            matches.append(entry._replace(attribute=inner[2]))
        elif prefixed:
            matches.append(entry._replace(attribute=prefixed[1]))
        elif own and not entry.attribute:
            matches.append(entry._replace(label=own[1], attribute=own[2]))
        else:
            return None
    # tiger (Panthera tigris) is one class.
    groups = {(entry.label, entry.attribute) for entry in matches}
    classes = {label for label, _ in groups}
    values = {value for _, value in groups}
    has_several_contexts = 1 < len(classes) < len(groups)
    if has_several_contexts and (len(values) < len(groups) or entries[0].label in classes):
        return matches
    return None


def _has_splits_within_classes(root: Path, paths: list[tuple[str, ...]], depth: int) -> bool:
    """Tells the layout cat/train/1.jpg. Refuses split folders at another `depth`, lest test images be trained on."""
    splits: dict[tuple[str, ...], set[str]] = collections.defaultdict(set)
    for parts in paths:
        for level, name in enumerate(parts[:-1]):
            if level and name.lower() in split_names.PLAIN:
                splits[parts[:level]].add(split_names.PLAIN[name.lower()])
    divided = [parent for parent, held in splits.items() if "train" in held and len(held) > 1]
    if divided and not all(len(parts) == depth and parts[1].lower() in split_names.PLAIN for parts in paths):
        raise InputError(
            f"data.source: {root.joinpath(*divided[0])} has folders for splits. If it is the dataset, name it instead "
            f"of {root}. Otherwise lay the images out as <split>/<class>/image.jpg, or list them in a CSV."
        )
    return bool(divided)


def _root(folder: Path, paths: list[Path]) -> Path:
    """Returns the folder below the single folders in which archives wrap their content."""
    if not paths:
        raise InputError(f"data.source: there are no images in {folder}. Give a CSV, or a folder for each class.")
    while len(tops := {path.parts[len(folder.parts)] for path in paths}) == 1 and folder != paths[0].parent:
        folder /= tops.pop()
    return folder


def _is_by_split(root: Path, paths: list[tuple[str, ...]], needs_training: bool) -> bool:
    tops = sorted({parts[0] for parts in paths})
    others = [top for top in tops if top.lower() not in split_names.PLAIN]
    training = [parts for parts in paths if split_names.PLAIN.get(parts[0].lower()) == "train"]
    if needs_training and not others and not training:
        raise InputError(f"data.source: {root} has {first_few(tops)}, but no training folder. Add one called train.")
    # Beside car and bus, a folder called train that holds only images is a class.
    if others and any(len(parts) > 2 for parts in training):
        raise InputError(
            f"data.source: beside its training folder, {root} has {first_few(others)}. "
            "Its folders must be all splits (train, val, test), or all classes. If train is a class, rename it."
        )
    return not others


def _entries(root: Path, paths: list[Path], parts: list[Parts], levels: list[str]) -> Iterator[Entry]:
    for path, own in zip(paths, parts, strict=True):
        relative = "/".join(path.parts[len(root.parts) :])
        names = dict(zip(levels, own[:-1], strict=False))
        if len(names) < len(levels):
            layout = "/".join(f"<{level}>" for level in levels)
            raise InputError(
                f"data.source: {path} is in no {levels[len(names)]} folder. The layout is {layout}/image.jpg, "
                "with two classes or more. Move the image, or name the folder above the classes, or a CSV."
            )
        if not _is_utf8(relative):
            raise InputError(f"data.source: the name {relative!r} is not UTF-8. Rename it.")
        split = "train"
        spelt = ""
        if "split" in names:
            split = split_names.PLAIN[names["split"].lower()]
            from_its_level = relative.split("/")[levels.index("split") : -1]
            spelt = next((name for name in from_its_level if split_names.of(name) == split), "")
        yield Entry(relative, path, names["class"], names.get("attribute", ""), split, split_name=spelt)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
