"""A gallery has rows of small images with their labels, for the page and as a figure."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from scipy.special import log_softmax

from vitspur.data.formats import images
from vitspur.data.formats.packed import File
from vitspur.display.figures import short

SIDE = 320  # pixels
SIDE_IN_A_FIGURE = 192
LEAST_CHANGE = 2  # levels of 255
MOST_CHANGED = 0.9  # of a picture, for a change to have a region
# The most images that a figure has side by side.
COLUMNS = 6
LARGE_COLUMNS = 4
# In inches.
WIDTH = 7.0
LINE = 0.16
GAP = 0.06


@dataclasses.dataclass(frozen=True)
class Tile:
    """Holds the views of one example."""

    pictures: Sequence[np.ndarray]
    labels: Sequence[str]  # one for each picture
    ids: Sequence[str]  # of the images: one for all the pictures, or one for each. The page shows only their numbers.
    caption: str = ""
    regions: Sequence[np.ndarray | None] = ()  # where the cue is in each picture, as a grid of any size
    roles: Sequence[str] = ()  # what each picture is, if they are versions of one image
    original: tuple[np.ndarray, str] | None = None  # the unedited picture and its label, for the page alone
    has_answers: bool = True  # whether the labels are the model's answers, or else say what is shown

    def region(self, place: int) -> np.ndarray | None:
        return self.regions[place] if self.regions else None


@dataclasses.dataclass(frozen=True)
class Gallery:
    title: str
    tiles: Sequence[Tile]
    large: bool = False  # for pictures whose detail must be read
    ordinary: Sequence[Tile] = ()  # drawn at random, to set the striking ones in proportion. Only the page has them.

    def figure(self) -> Figure:
        """Places the tiles by arithmetic, as a layout engine takes seconds over so many images."""
        views = len(self.tiles[0].pictures)
        columns = LARGE_COLUMNS if self.large else COLUMNS
        across = min(len(self.tiles), max(1 if views >= columns else 2, columns // views))
        tile_width = WIDTH * min(1, across * views / columns) / across
        side = (tile_width - GAP * (2 if views > 1 else 1)) / views
        tile_height = side + GAP + LINE * (2 if self.tiles[0].caption else 1)
        height = tile_height * math.ceil(len(self.tiles) / across)
        figure = Figure(figsize=(tile_width * across, height))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, tile_width * across), ylim=(height, 0), autoscale_on=False)
        axes.set_axis_off()

        def write(x: float, y: float, text: str, width: float, weight: str = "normal") -> None:
            size = 7 if side > 1 else 5.5
            fitted = short(text, int(width * 72 / (0.56 * size)))
            axes.text(x, y, fitted, size=size, weight=weight, ha="center", va="center", parse_math=False)

        for index, tile in enumerate(self.tiles):
            left = index % across * tile_width + (tile_width - side * views) / 2
            bottom = (index // across + 1) * tile_height - LINE - GAP
            write(left + side * views / 2, bottom - side - LINE / 2, tile.caption, side * views, "bold")
            for place, (picture, label) in enumerate(zip(tile.pictures, tile.labels, strict=True)):
                x = left + place * side
                extent = (x + 0.01, x + side - 0.01, bottom - 0.02, bottom - side)
                region = tile.region(place)
                drawn = picture if region is None else outlined(picture, region)
                drawn = images.squash(Image.fromarray(drawn), SIDE_IN_A_FIGURE)
                axes.imshow(drawn, extent=extent, aspect="auto", interpolation="none")  # A PDF keeps the pixels.
                write(x + side / 2, bottom + LINE / 2 - 0.02, label, side)
        return figure


def thumbnail(
    image: File | np.ndarray | images.Shallow, view: Callable[[Image.Image], Image.Image] = lambda whole: whole
) -> np.ndarray:
    """Returns the image squashed, as the model sees it."""
    return images.squash(view(images.decode(image)), SIDE)


def heat_map(picture: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lays the map over the picture in grey, from dark at its least value to bright at its greatest."""
    colours = matplotlib.colormaps["inferno"](_enlarged((values - values.min()) / (np.ptp(values) or 1)))[..., :3] * 255
    return (0.65 * colours + 0.35 * picture.mean(axis=-1, keepdims=True)).astype(np.uint8)


def spotlight(picture: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Darkens the other patches. No colour of mark would show on every image."""
    return (picture * (0.25 + 0.75 * _enlarged(marked)[..., None])).astype(np.uint8)


def outline(inside: np.ndarray) -> np.ndarray:
    """Returns the region's edge as RGBA, in yellow within black, so that it shows on any ground."""
    region = _enlarged(inside) > 0.5
    distance = ndimage.distance_transform_cdt(~region) if region.any() else np.zeros(region.shape)
    drawn = np.zeros((SIDE, SIDE, 4), np.uint8)
    for width, colour in ((5, (0, 0, 0, 255)), (3, (255, 230, 0, 255))):
        drawn[(distance > 0) & (distance <= width)] = colour
    return drawn


def outlined(picture: np.ndarray, inside: np.ndarray) -> np.ndarray:
    edge = outline(inside)
    return np.where(edge[..., 3:] > 0, edge[..., :3], picture)


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Returns where two versions of a picture differ, or None if that is nowhere or nearly everywhere."""
    change = ndimage.uniform_filter(np.abs(first.astype(np.float32) - second).max(axis=-1), SIDE // 20)
    region = np.asarray(change > LEAST_CHANGE)
    return region if 0 < region.mean() < MOST_CHANGED else None


def _enlarged(patches: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(patches.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.NEAREST))


def log_confidence(logits: np.ndarray) -> np.ndarray:
    return log_softmax(logits.astype(np.float64), axis=-1).max(axis=-1)


def answer(logits: np.ndarray, classes: tuple[str, ...]) -> str:
    return f"{classes[logits.argmax()]}, {np.exp(log_confidence(logits)):.0%}"
