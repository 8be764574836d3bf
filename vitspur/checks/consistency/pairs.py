"""The two images of a pair differ in the attribute alone."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from vitspur import files
from vitspur.checks.consistency import pair_tables
from vitspur.checks.consistency.pair_tables import Listed
from vitspur.data import image_sets
from vitspur.data.datasets.colouring import paint
from vitspur.data.records import Record, Source
from vitspur.data.store import Dataset
from vitspur.progress import Progress

PAPER_BIRD_PAIRS = 11_788
BACKGROUNDS = (
    "#ecf02b", "#f06007", "#0ff5f1", "#573115", "#857d0f", "#015c24", "#ab0067", "#fbb7fa", "#d1ed95", "#0026ff"
)  # fmt: skip
RECOLOURINGS = tuple(itertools.product(BACKGROUNDS, ("black", "white")))
BLACK_ON_WHITE = ("white", "black")


@dataclasses.dataclass(frozen=True)
class Pairs:
    images: image_sets.ImageSet  # each once, however many pairs it is in
    # These have an entry for each pair: its two rows of `images`, and its class.
    first: np.ndarray
    second: np.ndarray
    labels: np.ndarray
    description: str
    official: bool = False  # as far as can be told
    variants: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # which pairs are in each

    @property
    def fingerprint(self) -> str:
        columns = (self.first, self.second, self.labels, *self.variants.values())
        return files.digest([self.images.fingerprint, *(column.tolist() for column in columns)])


def read(location: str, dataset: Dataset, correct_labels: bool, progress: Progress) -> Pairs:
    listed, papers_layout = pair_tables.read(location, dataset.source, correct_labels)
    order = "the same bird on land (first) and on water (second)" if papers_layout else "those of data.pairs"
    pairs = _assemble(listed, f"The pairs are {order}", progress, dataset.source.bit_depth)

    known = [dataset.by_digest.get(digest) for digest in pairs.images.digests]
    test_only = [
        {pair.first.split, *(record.split for record in (known[first], known[second]) if record)} - {""} == {"test"}
        for pair, first, second in zip(listed, pairs.first, pairs.second, strict=True)
    ]
    official = papers_layout and len(listed) == PAPER_BIRD_PAIRS
    return dataclasses.replace(pairs, official=official, variants={"test_only": np.array(test_only)})


def recoloured(source: Source, count: int, progress: Progress) -> Pairs:
    """Pairs each test digit with `count` recolourings, taken in turn so that all are used evenly, and with black."""
    listed = []
    in_turn = itertools.cycle(RECOLOURINGS)
    for digit in source.in_split("test"):
        for background, foreground in (*itertools.islice(in_turn, count), BLACK_ON_WHITE):
            image = paint(source.ink[digit.id], background, foreground)
            name = f"{digit.id}/{foreground} on {background}"
            listed.append(Listed(digit, dataclasses.replace(digit, id=name, image=image)))

    complete = count == len(RECOLOURINGS)
    share = "all" if complete else f"a sample, {count} of the"
    description = (
        f"Each test digit (first) is paired with {share} {len(RECOLOURINGS)} recolourings (random), "
        "and with itself in black on white (bw)"
    )
    is_bw = np.arange(len(listed)) % (count + 1) == count
    pairs = _assemble(listed, description, progress)
    return dataclasses.replace(pairs, official=complete, variants={"random": ~is_bw, "bw": is_bw})


def _assemble(listed: Sequence[Listed], description: str, progress: Progress, bit_depth: int = 0) -> Pairs:
    records: dict[str, Record] = {record.id: record for pair in listed for record in pair}
    row = {name: index for index, name in enumerate(records)}
    first, second, labels = np.array([(row[image.id], row[other.id], image.label) for image, other in listed]).T
    images = image_sets.checked(list(records.values()), pair_tables.KEY, progress, "pairs", bit_depth)
    return Pairs(images, first, second, labels, description)
