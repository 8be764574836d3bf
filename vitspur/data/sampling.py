"""`train.sampler` decides which training images a batch is drawn from."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import grain
import numpy as np

from vitspur.data import splitting
from vitspur.data.records import Record, labels_and_attributes


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Without `chances`, an epoch shows each of `rows` once. With them, each is drawn anew, with replacement."""

    rows: np.ndarray  # of the training split; one may be listed many times
    chances: np.ndarray | None = None

    def draw(self, rng: np.random.Generator, size: int | None = None) -> np.ndarray:
        return self.rows[self._cumulative[:-1].searchsorted(rng.random(size), side="right")]

    def stream(self, seed: int) -> grain.MapDataset:
        """Returns the endless order of the rows, which can be entered anywhere, so that a run resumes exactly."""
        if self.chances is None:
            return grain.MapDataset.source(self.rows.tolist()).seed(seed).shuffle().repeat()
        return grain.MapDataset.range(1).seed(seed).repeat().random_map(lambda _, rng: int(self.draw(rng)))

    def batches(self, batch_size: int, seed: int) -> Iterator[np.ndarray]:
        """Yields rows a batch at a time, for a head alone: its step is quicker than one batch of `stream`."""
        rng = np.random.default_rng(seed)
        epochs = itertools.chain.from_iterable(rng.permutation(self.rows) for _ in itertools.count())
        while True:
            yield np.fromiter(epochs, int, batch_size) if self.chances is None else self.draw(rng, batch_size)

    def by_group(self, records: Sequence[Record], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Returns, by class and attribute, the number of distinct images and their share of all that are drawn."""
        group = np.ravel_multi_index(labels_and_attributes(records), shape)
        size = int(np.prod(shape))
        drawn = np.bincount(group[self.rows], self.chances, size).reshape(shape)
        return np.bincount(group[np.unique(self.rows)], minlength=size).reshape(shape), drawn / drawn.sum()

    @functools.cached_property
    def _cumulative(self) -> np.ndarray:
        assert self.chances is not None
        return np.cumsum(self.chances)


def named(name: str, records: Sequence[Record], seed: int) -> Sampling:
    """Returns any sampler but `jtt`, which needs a model's errors."""
    everyone = np.arange(len(records))
    if name == "uniform":
        return Sampling(everyone)
    by, _, how = name.partition("_")
    keys = [(record.label, record.attribute if by == "group" else 0) for record in records]
    _, kind, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    if how == "balanced":
        return Sampling(everyone, 1 / (len(sizes) * sizes[kind]))
    row = {record.id: index for index, record in enumerate(records)}
    shuffled = np.array([row[record.id] for record in splitting.shuffled(records, seed)])
    by_kind = np.split(shuffled[np.argsort(kind[shuffled], kind="stable")], np.cumsum(sizes)[:-1])
    return Sampling(np.sort(np.concatenate([members[: sizes.min()] for members in by_kind])))


def with_copies(wrong: np.ndarray, copies: int) -> Sampling:
    """Returns JTT's sampling, which has every image once, and each that is `wrong` so many times more."""
    return Sampling(np.repeat(np.arange(len(wrong)), 1 + copies * wrong))
