"""An occlusion map shows where any model looks: how much its answer weakens when a square of the image is covered."""

import dataclasses
import itertools

import matplotlib
import numpy as np
from PIL import Image

from vitspur.checks import edits, paired
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.edits import Edit, Materials, Unchanged
from vitspur.data.image_sets import ImageSet
from vitspur.display.gallery import Gallery, Tile, answer
from vitspur.display.sections import Section
from vitspur.stats.scored import margins

PICTURED = 6
GRID = 8  # cells along a side
WINDOW = 2  # cells along a side of the square
SIDE = 320  # pixels of a picture
METHOD = (
    "A square of the image's mean colour, a quarter of its width, covers each of {places} places in turn. Red "
    "is where that weakens the model's answer, right or wrong, and blue where it strengthens it. Each map has its own "
    "scale: the number is its largest change in the margin between logits. A cue that is spread over the whole image "
    "survives every square, and does not show."
)


@dataclasses.dataclass(frozen=True)
class Cover(Edit):
    top: int  # in cells
    left: int

    def apply(self, image: Image.Image, materials: Materials) -> Image.Image:
        pixels = np.array(image)
        rows = slice(self.top * image.height // GRID, (self.top + WINDOW) * image.height // GRID)
        columns = slice(self.left * image.width // GRID, (self.left + WINDOW) * image.width // GRID)
        pixels[rows, columns] = pixels.mean(axis=(0, 1))
        return Image.fromarray(pixels)


COVERS = [Cover(top, left) for top, left in itertools.product(range(GRID - WINDOW + 1), repeat=2)]


class Occlusion(EditingCheck):
    name = "occlusion"
    title = "Where it looks"
    question = "Which parts of an image does the answer rest on?"
    pictures = ("occlusion",)

    def run(self, context: Context) -> Outcome:
        images = _mistakes_first(context)
        count = len(images.records)
        unchanged = edits.edited(images, [Unchanged() for _ in range(count)], "the unedited sample", context.materials)
        logits = paired.predict(context, unchanged).logits
        repeated = images.subset([row for row in range(count) for _ in COVERS])
        covered = edits.edited(repeated, COVERS * count, "partly covered images", context.materials)
        covered_logits = paired.predict(context, covered).logits.reshape(count, len(COVERS), -1)
        maps = np.stack([_map(logits[row], covered_logits[row]) for row in range(count)])
        context.arrays.remembered(self.name, images.fingerprint, lambda: {"ids": images.ids, "maps": maps})

        read = edits.reader(images)
        tiles = []
        for row, record in enumerate(images.records):
            picture = np.asarray(read(row).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
            labels = [answer(logits[row], context.classes), f"up to {np.abs(maps[row]).max():.1f}"]
            views = [picture, _overlay(picture, maps[row])]
            tiles.append(Tile(views, labels, [record.id], context.classes[record.label], has_answers=False))
        gallery = Gallery("Mistakes first, then right answers, drawn at random", tiles, large=True)
        return Outcome({"count": count, "grid": GRID}, galleries={self.name: gallery})

    def sections(self, results: Results) -> list[Section]:
        return [Section(self.title, pictures=self.pictures, notes=[METHOD.format(places=len(COVERS))])]


def _mistakes_first(context: Context) -> ImageSet:
    """Returns the images to picture. Half are mistakes, if there are enough of both kinds."""
    images, logits = context.all_images()
    is_right = logits.argmax(axis=1) == images.labels
    right = np.flatnonzero(is_right).tolist()
    mistakes = np.flatnonzero(~is_right).tolist()[: max(PICTURED // 2, PICTURED - len(right))]
    return images.subset([*mistakes, *right][:PICTURED])


def _map(logits: np.ndarray, covered_logits: np.ndarray) -> np.ndarray:
    """Returns each cell's mean loss of margin, over the squares that cover it."""
    whole, *covered = margins(np.vstack([logits, covered_logits]))[:, logits.argmax()]
    losses = np.zeros((GRID, GRID))
    counts = np.zeros((GRID, GRID))
    for cover, margin in zip(COVERS, covered, strict=True):
        cells = np.s_[cover.top : cover.top + WINDOW, cover.left : cover.left + WINDOW]
        losses[cells] += whole - margin
        counts[cells] += 1
    return np.asarray(losses / counts, np.float32)


def _overlay(picture: np.ndarray, values: np.ndarray) -> np.ndarray:
    scaled = Image.fromarray(values / (np.abs(values).max() or np.float32(1)))
    smooth = np.asarray(scaled.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    colours = matplotlib.colormaps["bwr"](0.5 + np.sign(smooth) / 2)[..., :3] * 255
    opacity = 0.7 * np.abs(smooth)[..., None]
    return (opacity * colours + (1 - opacity) * picture.mean(axis=-1, keepdims=True)).astype(np.uint8)
