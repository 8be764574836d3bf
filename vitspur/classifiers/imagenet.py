"""ImageNet's folders are named by WordNet id, and its models have an output for each id, in their sorted order."""

import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from vitspur.classifiers import cards

NUM_CLASSES = 1000
WORDNET_ID = re.compile(r"n\d{8}(?!\d)")  # Stanford Dogs has a name after it.
# A model that names its outputs shows by these that they are in ImageNet's order.
LANDMARKS = {0: "tench", 1: "goldfish", 999: "toilet"}
NOTE = (
    "Its outputs are taken to be ImageNet's 1,000 classes, and any that the data lacks counts as a mistake. "
    "With --class-map='*=' it chooses among the data's."
)


def are_wordnet_ids(classes: Sequence[str]) -> bool:
    return all(map(WORDNET_ID.match, classes))


def names_like(classes: Sequence[str], own: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the model's outputs as the data would name them, or None if they are not ImageNet's."""
    background = len(own) - NUM_CLASSES  # TensorFlow's models have one in front.
    if background not in (0, 1):
        return None
    has_names = tuple(own) != cards.numbered(len(own)) and own[-1] != f"LABEL_{len(own) - 1}"
    ids = _ids()
    if has_names and not all(
        re.search(f"{word}|{ids[place]}", own[background + place].lower()) for place, word in LANDMARKS.items()
    ):
        return None
    spelt = {name[:9]: name for name in classes}
    return ("background",) * background + tuple(spelt.get(each, each) for each in ids)


def _ids() -> list[str]:
    """TFDS ships the list. It is slow to import, and need not be."""
    package = importlib.util.find_spec("tensorflow_datasets")
    assert package and package.origin
    return (Path(package.origin).parent / "datasets/imagenet2012/labels.txt").read_text().split()
