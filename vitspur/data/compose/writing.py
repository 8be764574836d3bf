"""A plan becomes files in the layouts of Waterbirds, of the paper's pairs and OOD scenes, and of CUB's masks."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from PIL import Image, ImageOps

from vitspur import threads
from vitspur.data.compose import contact_sheet
from vitspur.data.compose.ingredients import Scene
from vitspur.data.compose.plan import Composite, Plan
from vitspur.data.datasets.waterbirds import CLASSES, PLACES
from vitspur.data.formats import images
from vitspur.data.formats.tables import as_text, line
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress

Item = TypeVar("Item")
COLUMNS = ["img_id", "img_filename", "y", "split", "place", "place_filename"]


@dataclasses.dataclass(frozen=True)
class Layout:
    root: Path
    correlation: float

    @property
    def dataset(self) -> Path:
        return self.root / f"waterbird_complete{100 * self.correlation:g}_forest2water2"

    @property
    def pairs(self) -> Path:
        return self.root / "waterbird_bg"

    @property
    def masks(self) -> Path:
        return self.root / "segmentations"

    @property
    def ood(self) -> Path:
        return self.root / "placesbg"

    @property
    def contact_sheet(self) -> Path:
        return self.root / "contact_sheet.png"

    def half_of_pair(self, composite: Composite, place: int) -> Path:
        return self.pairs / f"{PLACES[place]}_bg" / "images" / composite.bird.name

    def mask(self, composite: Composite) -> Path:
        return (self.masks / composite.bird.name).with_suffix(".png")

    def ood_scene(self, scene: Scene, place: int) -> Path:
        # Every category of Places numbers its files from 1.
        return self.ood / PLACES[place] / f"{scene.category[2:].replace('/', '_')}_{scene.path.name}"


def write(plan: Plan, layout: Layout, progress: Progress) -> list[str]:
    """Returns notes on what looked wrong."""
    for place, scenes in enumerate(plan.ood):
        for scene in scenes:
            _open(scene.path, "RGB")
            shutil.copyfile(scene.path, _with_folder(layout.ood_scene(scene, place)))
    faint = []
    with progress("Composing", "birds", 0, len(plan.composites)) as advance:
        visible = threads.in_order(lambda composite: _compose(composite, layout), plan.composites)
        for composite, shows in zip(plan.composites, visible, strict=True):
            faint += [] if shows else [composite.bird.name]
            advance(1)

    _write_metadata(layout.dataset, plan.composites, with_pairs=False)
    _write_metadata(layout.pairs, plan.composites, with_pairs=True)
    contact_sheet.draw(_samples(plan, layout)).save(layout.contact_sheet)
    note = f"{len(faint):,} masks are empty or faint, so their images show no bird: {first_few(faint, 3)}."
    return [note] if faint else []


def _compose(composite: Composite, layout: Layout) -> bool:
    """Writes one bird's images, and returns whether any of the bird shows."""
    bird = composite.bird
    photo = _open(bird.photo, "RGB")
    mask = _open(bird.mask, "L")
    if photo.size != mask.size:
        raise InputError(f"--masks: {bird.mask} is {mask.size}, but its photo is {photo.size}. Use CUB's own masks.")
    for place, scene in enumerate(composite.scenes):
        background = ImageOps.fit(_open(scene.path, "RGB"), photo.size, Image.Resampling.LANCZOS)
        Image.composite(photo, background, mask).save(_with_folder(layout.half_of_pair(composite, place)))
    shutil.copyfile(layout.half_of_pair(composite, composite.place), _with_folder(layout.dataset / bird.name))
    mask.save(_with_folder(layout.mask(composite)))
    return any(mask.histogram()[128:])


def _open(path: Path, mode: str) -> Image.Image:
    """Returns the pixels as stored, which is what a mask lines up with."""
    try:
        with images.open_within_limit(path) as image:
            return image.convert(mode)
    except images.UNREADABLE as error:
        raise InputError(f"Cannot read the image {path} ({error}). Restore it, or unpack its archive again.") from None


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_metadata(folder: Path, composites: Sequence[Composite], with_pairs: bool) -> None:
    with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
        pair_columns = [f"{place}_filename" for place in PLACES] if with_pairs else []
        file.write(line(COLUMNS + pair_columns))
        for composite in composites:
            bird = composite.bird
            cells = [bird.id, bird.name, composite.label, composite.split, composite.place]
            cells.append(composite.scenes[composite.place].name)
            if with_pairs:
                cells += [scene.name for scene in composite.scenes]
            file.write(line(as_text(str(cell)) for cell in cells))


def _samples(plan: Plan, layout: Layout) -> dict[str, list[Path]]:
    rows = {}
    for label, kind in enumerate(CLASSES):
        for place, where in enumerate(PLACES):
            group = _spread(
                [composite for composite in plan.composites if (composite.label, composite.place) == (label, place)]
            )
            rows[f"{kind} on {where}"] = [layout.dataset / composite.bird.name for composite in group]
    paired = _spread(plan.composites)
    for place, where in enumerate(PLACES):
        rows[f"pairs: on {where}"] = [layout.half_of_pair(composite, place) for composite in paired]
    rows["pairs: masks"] = [layout.mask(composite) for composite in paired]
    for place, where in enumerate(PLACES):
        rows[f"OOD: {where}"] = [layout.ood_scene(scene, place) for scene in _spread(plan.ood[place])]
    return rows


def _spread(items: Sequence[Item]) -> list[Item]:
    count = min(contact_sheet.COLUMNS, len(items))
    return [items[index * len(items) // count] for index in range(count)]
