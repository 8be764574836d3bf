"""The ingredients are CUB's birds (Wah et al. 2011), their masks, and Places365's scenes (Zhou et al. 2017)."""

import dataclasses
import re
from pathlib import Path

from vitspur import files, threads
from vitspur.data.datasets.waterbirds import PLACES
from vitspur.data.formats import folders, tables
from vitspur.errors import InputError, first_few

CATEGORIES = {"land": ("b/bamboo_forest", "f/forest/broadleaf"), "water": ("o/ocean", "l/lake/natural")}


@dataclasses.dataclass(frozen=True)
class Bird:
    id: str
    name: str  # species/photo.jpg
    photo: Path
    mask: Path
    in_training: bool  # in CUB's own split


@dataclasses.dataclass(frozen=True)
class Scene:
    category: str
    path: Path

    @property
    def name(self) -> str:
        """Returns the scene's path as Waterbirds' `place_filename` has it."""
        return f"/{self.category}/{self.path.name}"


def birds(cub: Path, masks: Path) -> list[Bird]:
    listing = _find("--cub", cub, "images.txt")
    splits_file = _find("--cub", listing.parent, "train_test_split.txt")
    rows, splits = (tables.by_key(_two_columns(path), "id") for path in (listing, splits_file))
    if not rows:
        raise InputError(f"--cub: {listing} lists no images.")
    masks = folders.search(_folder("--masks", masks), ["segmentations"], Path.is_dir) or masks

    birds = []
    for name, row in tables.by_key(rows.values(), "value").items():
        # The name becomes a path in the output and a cell of its tables.
        if not re.fullmatch(r"\w[^/\\]*/\w[^/\\]*\.jpe?g", name, re.IGNORECASE):
            raise row.error(f"{name} is not of the form species/photo.jpg.")
        if (number := row.cells["id"]) not in splits or not number.isdecimal():
            raise row.error(f"{splits_file.name} has no image number {number}.")
        in_training = splits[number].code("value", (("test",), ("train",))) == 1
        photo = listing.parent / "images" / name
        mask = (masks / name).with_suffix(".png")
        birds.append(Bird(number, name, photo, mask, in_training))
    for flag, paths in (("--cub", [bird.photo for bird in birds]), ("--masks", [bird.mask for bird in birds])):
        if missing := [str(path) for path in paths if not path.is_file()]:
            raise InputError(
                f"{flag}: {len(missing):,} of {len(paths):,} files are missing: {first_few(missing, 3)}. "
                "Check the folder, or unpack it again."
            )
    return birds


def scenes(places: Path) -> tuple[list[list[Scene]], list[str]]:
    """Returns the distinct scenes of each place, and notes on what was not there."""
    root = _places_root(_folder("--places", places))
    notes = []
    seen: set[str] = set()
    by_place: list[list[Scene]] = []
    for place in PLACES:
        of_kind = []
        for category in CATEGORIES[place]:
            folder = _category_folder(root, category)
            paths = [path for path in folders.children(folder) if folders.is_image(path)] if folder else []
            of_kind += [Scene(category, path) for path in paths]
            if not paths:
                notes.append(f"Places has no {category} scenes here, so {place} is less varied than in Waterbirds.")
        # A copy under another name could otherwise reach two splits.
        by_digest = dict(zip(threads.in_order(files.sha256, (scene.path for scene in of_kind)), of_kind, strict=True))
        by_place.append([scene for digest, scene in by_digest.items() if digest not in seen])
        seen |= by_digest.keys()
        if not of_kind:
            raise InputError(
                f"--places: {root} has no {place} scenes. They belong in {' or '.join(CATEGORIES[place])}."
            )
        if copies := len(of_kind) - len(by_place[-1]):
            notes.append(f"{copies:,} {place} scenes are copies of others, and were left out.")
    return by_place, notes


def _two_columns(path: Path) -> list[tables.Row]:
    return tables.spaced_rows(path, tables.spaced_lines(path), ["id", "value"], ["id", "value"])


def _folder(flag: str, folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{flag}: {folder} is not a folder. If it is an archive, unpack it.")
    return folder


def _find(flag: str, folder: Path, name: str) -> Path:
    if matches := folders.search(_folder(flag, folder), [name]):
        return matches
    raise InputError(f"{flag}: there is no {name} in or just below {folder}. Name the folder CUB_200_2011.")


def _category_folder(root: Path, category: str) -> Path | None:
    # Places' "easy directory structure" has lake-natural for l/lake/natural.
    options = (root / category, root / category[2:].replace("/", "-"))
    return next((folder for folder in options if folder.is_dir()), None)


def _places_root(places: Path) -> Path:
    categories = [name for names in CATEGORIES.values() for name in names]
    level = [places]
    for _ in range(folders.SEARCH_DEPTH + 1):
        roots = [root for root in level if any(_category_folder(root, category) for category in categories)]
        roots = [root for root in roots if root.name == "train"] or roots
        if len(roots) > 1:
            raise InputError(f"--places holds several sets ({first_few([str(root) for root in roots])}). Name one.")
        if roots:
            return roots[0]
        level = [child for parent in level for child in folders.children(parent) if child.is_dir()]
    raise InputError(f"--places: none of {', '.join(categories)} is in or just below {places}.")
