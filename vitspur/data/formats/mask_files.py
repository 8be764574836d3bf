"""Segmentation masks often lie among a dataset's images, and must not be taken for photographs."""

import contextlib
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats import images

_MASK = r"masks?|segmentations?|segs?|ground[ _-]?truths?|gt|annotations?|labels?|trimaps?|superpixels"
MASK_FOLDER = re.compile(rf"(?:(.*?)[ _-]+)?(?:{_MASK})")
MASK_FILE = re.compile(rf"(.+?)[ _-]+(?:{_MASK})(?:[ _-]?\d+)?")
# A folder of this name holds images, and is no class.
IMAGE_FOLDER = re.compile(r"(?:.*[ _-])?(?:images?|imgs?|jpegimages|pictures?|photos?|frames?|originals?)")


def among(paths: Sequence[Path]) -> set[Path]:
    """Returns the masks: files named after an image with an ending, or alike in a folder beside the image's."""
    listed = [(*path.parts[:-1], path.name.rpartition(".")[0]) for path in paths]
    if not re.search(_MASK, "/".join({name.lower() for parts in listed for name in parts})):
        return set()
    known = set(listed)
    mask_paths = set()
    stems = {parts[-1] for parts in listed}

    @functools.cache
    def twins(folder: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Returns the folders whose images this one would hold the masks of."""
        depth = next((at for at in reversed(range(len(folder))) if MASK_FOLDER.fullmatch(folder[at].lower())), None)
        if depth is None:
            return []
        above = folder[:depth]
        below = folder[depth + 1 :]
        start = re.split(rf"[ _-]+(?:{_MASK})$", folder[depth].lower())[0]
        beside = [
            sibling.name for sibling in Path(*above).iterdir() if sibling.is_dir() and sibling.name != folder[depth]
        ]
        if not beside:
            return [(*above, *below)]
        # face beside face_mask could be two classes, so there the pixels decide.
        is_flat = start in map(str.lower, beside) and _is_flat(first[folder])
        kept = [name for name in beside if IMAGE_FOLDER.fullmatch(name.lower()) or (is_flat and name.lower() == start)]
        return [(*above, name, *below) for name in kept]

    first = {parts[:-1]: path for parts, path in zip(listed, paths, strict=True)}
    for path, (*folder, stem) in zip(paths, listed, strict=True):
        ending = MASK_FILE.fullmatch(stem.lower())
        base = stem[: ending.end(1)] if ending else stem
        if base in stems:
            places = list(twins(tuple(folder)))
            if ending:
                places.append(tuple(folder))
            if any((*place, base) in known for place in places):
                mask_paths.add(path)
    return mask_paths


def _is_flat(path: Path) -> bool:
    """Tells an image that is nearly all of a few colours."""
    with contextlib.suppress(*images.UNREADABLE):
        image = images.decode(path)
        counts = sorted(count for count, _ in image.getcolors(256) or ())
        return sum(counts[-8:]) > 0.9 * image.width * image.height
    return False
