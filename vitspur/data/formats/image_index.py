"""A table may name an image by an id without a suffix, or by a path from another folder or machine."""

import collections
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from vitspur.data.formats import folders, mask_files, split_names
from vitspur.errors import InputError, first_few


class ImageIndex:
    """Knows the files below a folder, which it walks only when it is first asked."""

    def __init__(self, root: Path, by_suffix_alone: bool = False) -> None:
        self.root = root
        self._is_image = folders.has_image_suffix if by_suffix_alone else folders.is_image

    @functools.cached_property
    def files(self) -> list[Path]:
        return list(folders.files_below(self.root))

    @functools.cached_property
    def masks(self) -> set[Path]:
        return mask_files.among(self._images_and_masks)

    @functools.cached_property
    def images(self) -> list[Path]:
        return [path for path in self._images_and_masks if not (self.masks and path in self.masks)]

    @functools.cached_property
    def _images_and_masks(self) -> list[Path]:
        return list(filter(self._is_image, self.files))

    def find(self, name: str) -> list[Path]:
        """Returns the images whose path ends with the name, or else the longest with which the name ends."""
        parts, suffix = _parts(name)
        by_ending, by_whole = self._by_parts
        shorter = (by_whole.get(parts[start:]) for start in range(1, len(parts)))
        matches = by_whole.get(parts) or by_ending.get(parts) or next(filter(None, shorter), [])
        return [path for path in matches if suffix in ("", path.suffix.lower())]

    def resolve(self, names: Sequence[str], base: Path, split: str = "") -> list[Path]:
        """Returns the file of each name. They are looked for only if none that has a suffix lies at `base`.

        Otherwise an image that is missing could be taken for another of its name.
        """
        direct = [base / name.replace("\\", "/") for name in names]
        whole = [name.lower().endswith(folders.IMAGE_SUFFIXES) for name in names]
        in_place = any(os.path.isfile(path) for path, has_suffix in zip(direct, whole, strict=True) if has_suffix)
        owners: dict[Path, str] = {}
        for row, name in enumerate(names):
            if (whole[row] and in_place) or not name or os.path.isfile(direct[row]):
                continue
            matches = self.find(name)
            if len(matches) > 1:  # train.csv and test.csv may both list a 1.jpg.
                near = [path for path in matches if path.parent == direct[row].parent]
                matches = near or [path for path in matches if split and split in self._splits(path)] or matches
            if len(matches) > 1:
                listed = first_few([str(path) for path in matches], 3)
                raise InputError(f"{name} could be any of {listed}. Set data.image_folder, or list whole file names.")
            if matches and owners.setdefault(matches[0], name) != name:
                raise InputError(f"{matches[0]} could be {owners[matches[0]]} or {name}. Check data.image_folder.")
            direct[row] = matches[0] if matches else direct[row]
        return direct

    def _splits(self, path: Path) -> list[str]:
        return [split_names.of(part) for part in path.relative_to(self.root).parent.parts]

    @functools.cached_property
    def _by_parts(self) -> tuple[dict[tuple[str, ...], list[Path]], ...]:
        by_ending, by_whole = (collections.defaultdict[tuple[str, ...], list[Path]](list) for _ in range(2))
        for path in self.images:
            parts, _ = _parts("/".join(path.parts[len(self.root.parts) :]))
            by_whole[parts].append(path)
            for start in range(1, len(parts)):
                by_ending[parts[start:]].append(path)
        return by_ending, by_whole


def _parts(name: str) -> tuple[tuple[str, ...], str]:
    """Returns the parts of a path less its suffix, and that suffix. An id may have dots of its own."""
    name = normalize("NFC", name).replace("\\", "/")
    stem, dot, suffix = name.rpartition(".") if name.lower().endswith(folders.IMAGE_SUFFIXES) else (name, "", "")
    return tuple(part for part in stem.split("/") if part not in ("", ".", "..")), dot + suffix.lower()
