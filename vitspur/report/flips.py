"""The pictures of an intervention are pairs on which the model's answer flipped."""

from collections.abc import Sequence

import numpy as np

from vitspur.analysis.gaps import Paired
from vitspur.data.image_sets import ImageSet
from vitspur.report.gallery import Gallery, Tile, answer, thumbnail

SHOWN = 6


def gallery(
    title: str, images: Sequence[ImageSet], logits: Sequence[np.ndarray], pairs: Paired, count: int = SHOWN
) -> Gallery:
    """Shows the first pairs of the sample with one right answer and one wrong, the right one first.

    `pairs` picks those that count: the ones that its control gets right.
    """
    flipped, tiles = np.flatnonzero(pairs.control.right & ~pairs.still_right), []
    by_class = [flipped[pairs.labels[flipped] == label] for label in np.unique(pairs.labels[flipped])]
    in_turn = sorted((turn, int(row)) for rows in by_class for turn, row in enumerate(rows))
    classes, examples = pairs.control.classes, [one.examples() for one in images]
    for _, row in in_turn[:count]:
        order = sorted((0, 1), key=lambda side: logits[side][row].argmax() != pairs.labels[row])
        pictures = [thumbnail(examples[side][row]["image"]) for side in order]
        labels = [answer(logits[side][row], classes) for side in order]
        tiles.append(Tile(pictures, labels, [images[0].records[row].id], classes[pairs.labels[row]]))
    return Gallery(title, tiles)
