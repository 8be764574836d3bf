"""Grey digits are put on coloured backgrounds here."""

from collections.abc import Sequence

import numpy as np
from PIL import ImageColor

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "purple": (128, 0, 255), "pink": (255, 0, 128)}


def paint(ink: np.ndarray, colour: str, foreground: str = "white") -> np.ndarray:
    """Returns `foreground` where `ink` is 1 and `colour` where it is 0. Each is one of COLOURS, or as in CSS."""
    front, back = (np.array(COLOURS.get(name) or ImageColor.getrgb(name), np.float32) for name in (foreground, colour))
    ink = ink[..., None].astype(np.float32)
    return np.rint(ink * front + (1 - ink) * back).astype(np.uint8)


def deal(count: int, shares: Sequence[float], rng: np.random.RandomState) -> np.ndarray:
    """Returns `count` shuffled indices into `shares`, each as often as its share allows. The shares are exact."""
    ends = np.rint(np.cumsum(shares) * count).astype(int)
    return rng.permutation(np.repeat(np.arange(len(shares)), np.diff(ends, prepend=0)))
