"""Putting grey digits on coloured backgrounds."""

from collections.abc import Sequence

import numpy as np
from PIL import ImageColor

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "purple": (128, 0, 255), "pink": (255, 0, 128)}


def paint(ink: np.ndarray, colour: str, foreground: str = "white") -> np.ndarray:
    """`foreground` where `ink` is 1, `colour` where it is 0. Beside COLOURS, they may be as CSS writes them."""
    front, back = (np.array(COLOURS.get(name) or ImageColor.getrgb(name), np.float32) for name in (foreground, colour))
    ink = ink[..., None].astype(np.float32)
    return np.rint(ink * front + (1 - ink) * back).astype(np.uint8)


def deal(count: int, shares: Sequence[float], rng: np.random.RandomState) -> np.ndarray:
    """`count` indices into `shares`, shuffled, each as often as its share allows: the shares are exact, not drawn."""
    ends = np.rint(np.cumsum(shares) * count).astype(int)
    return rng.permutation(np.repeat(np.arange(len(shares)), np.diff(ends, prepend=0)))
