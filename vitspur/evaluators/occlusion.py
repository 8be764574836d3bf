"""An occlusion map shows where any model looks: how much its answer weakens when a square of the image is covered."""

import itertools

import matplotlib
import numpy as np
from PIL import Image

from vitspur.analysis import slices
from vitspur.data.edits import edited
from vitspur.data.image_sets import ImageSet
from vitspur.evaluators.base import Findings, Results
from vitspur.evaluators.intervening import Intervening
from vitspur.interventions.subject import labels_of
from vitspur.predictors.base import Predictor
from vitspur.report.gallery import Gallery, Tile, answer
from vitspur.report.sections import Section
from vitspur.workdir.arrays import ArrayFolder

PICTURED, GRID, WINDOW, SIDE = 6, 8, 2, 320
CORNERS = list(itertools.product(range(GRID - WINDOW + 1), repeat=2))
METHOD = (
    f"A square of the image's mean colour, a quarter of its width, covers each of {len(CORNERS)} places in turn. Red "
    "is where that weakens the model's answer, right or wrong, and blue where it strengthens it. Each map has its own "
    "scale: the number is its largest change in the margin between logits. A cue that is spread over the whole image "
    "survives every square, and does not show."
)


class Occlusion(Intervening):
    name, title, pictures = "occlusion", "Where it looks", ("occlusion",)

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        subject = self.investigation(predictor).subject
        sample = np.array(subject.rows(len(subject.logits)))
        wrong = subject.logits[sample].argmax(axis=1) != labels_of(subject.images)[sample]
        mistakes = sample[wrong][: max(PICTURED // 2, PICTURED - int((~wrong).sum()))]
        images = subject.images.subset([*mistakes.tolist(), *sample[~wrong].tolist()][:PICTURED])
        logits = subject.ask(edited.as_they_are(images))
        covered = subject.ask(_covered(images)).reshape(len(logits), len(CORNERS), -1)
        maps = np.stack([_map(whole, parts) for whole, parts in zip(logits, covered, strict=True)])
        stored.remembered(self.name, images.fingerprint, lambda: {"ids": images.ids, "maps": maps})

        read, tiles = edited.reader(images), []
        for row, record in enumerate(images.records):
            picture = np.asarray(read(row).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
            labels = [answer(logits[row], subject.classes), f"up to {np.abs(maps[row]).max():.1f}"]
            tiles.append(
                Tile([picture, _overlay(picture, maps[row])], labels, [record.id], subject.classes[record.label])
            )
        gallery = Gallery("Mistakes first, then right answers, drawn at random", tiles, large=True)
        return Findings({self.name: {"count": len(tiles), "grid": GRID}}, galleries={self.name: gallery})

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        return [Section(cls.title, pictures=cls.pictures, notes=[METHOD])]


def _covered(images: ImageSet) -> ImageSet:
    originals = list(map(edited.reader(images), range(len(images.records))))
    cases = list(itertools.product(range(len(originals)), CORNERS))

    def cover(place: int) -> Image.Image:
        row, (top, left) = cases[place]
        pixels = np.array(originals[row])
        down, across = (
            slice(at * side // GRID, (at + WINDOW) * side // GRID)
            for at, side in zip((top, left), pixels.shape, strict=False)
        )
        pixels[down, across] = pixels.mean(axis=(0, 1))
        return Image.fromarray(pixels)

    recipes = [["cover", GRID, WINDOW, corner] for _, corner in cases]
    return edited.edited(images, [row for row, _ in cases], "partly covered images", recipes, cover)


def _map(whole: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Returns each cell's mean loss of margin, over the squares that cover it."""
    margins = slices.margins(np.vstack([whole, covered]))[:, whole.argmax()]
    losses, counts = np.zeros((2, GRID, GRID))
    for (top, left), margin in zip(CORNERS, margins[1:], strict=True):
        losses[top : top + WINDOW, left : left + WINDOW] += margins[0] - margin
        counts[top : top + WINDOW, left : left + WINDOW] += 1
    return np.asarray(losses / counts, np.float32)


def _overlay(picture: np.ndarray, values: np.ndarray) -> np.ndarray:
    scaled = Image.fromarray(values / (np.abs(values).max() or np.float32(1)))
    smooth = np.asarray(scaled.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    colours, opacity = (
        matplotlib.colormaps["bwr"](0.5 + np.sign(smooth) / 2)[..., :3] * 255,
        0.7 * np.abs(smooth)[..., None],
    )
    return (opacity * colours + (1 - opacity) * picture.mean(axis=-1, keepdims=True)).astype(np.uint8)
