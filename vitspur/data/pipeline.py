"""Grain orders the examples, and threads or worker processes crop them into batches of uint8."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grain
import numpy as np
from PIL import Image

from vitspur import processes, threads
from vitspur.data.crops import Crop
from vitspur.data.decoded import Decoded
from vitspur.data.formats import images
from vitspur.data.views import Example

Batch = dict[str, np.ndarray]
Swap = Callable[[int, np.random.Generator], Image.Image | None]

SHARED_MEMORY = Path("/dev/shm")
# Processes that draw boxes for the devices. Each can serve over 15,000 images a second.
DRAWING_PROCESSES = 4


class Order(NamedTuple):
    """Says which examples each step gets. Of each batch, this host reads only `own_rows`."""

    stream: grain.MapDataset  # of the training split's rows
    batch_size: int
    first_step: int
    own_rows: Sequence[int]

    def positions(self, step: int, slots: slice = slice(None)) -> list[int]:
        return [step * self.batch_size + row for row in self.own_rows[slots]]


def in_threads(decoded: Decoded, order: Order, padded: int, swap: Swap | None = None) -> Generator[Batch, None, None]:
    """Yields batches whose images are already padded to `padded` rows, which spares a copy."""
    crops = _crops(decoded, order, swap)
    shares = _shares(order, threads.COUNT)
    size = decoded.crop.size

    def fill(task: tuple[int, np.ndarray, slice]) -> tuple[np.ndarray, list[Any]]:
        step, pixels, slots = task
        names = []
        for slot, position in enumerate(order.positions(step, slots), slots.start):
            pixels[slot], *both = crops[position]
            names.append(both)
        return pixels, names

    empty = ((step, np.zeros((padded, size, size, 3), np.uint8)) for step in itertools.count(order.first_step))
    filled = threads.in_order(fill, ((step, pixels, slots) for step, pixels in empty for slots in shares))
    with contextlib.closing(filled):
        while True:
            pixels, names = zip(*itertools.islice(filled, len(shares)), strict=True)
            yield {"image": pixels[0], **_columns(names)}


def in_processes(decoded: Decoded, order: Order, padded: int, count: int) -> Generator[Batch, None, None]:
    """Yields the batches of `in_threads`. Workers write each into a file, which this process maps and never copies."""
    crops = _crops(decoded, order, None)
    shares = _shares(order, count)
    size = decoded.crop.size
    image_bytes = 3 * size**2
    roomy = SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free > 16 * padded * image_bytes

    def fill(task: tuple[int, slice]) -> list[Any]:
        step, slots = task
        names = []
        with open(os.open(f"{folder}/{step}", os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.seek(slots.start * image_bytes)
            for position in order.positions(step, slots):
                pixels, *both = crops[position]
                file.write(np.ascontiguousarray(pixels).data)
                names.append(both)
        return names

    tasks = ((step, slots) for step in itertools.count(order.first_step) for slots in shares)
    with (
        tempfile.TemporaryDirectory(prefix="vitspur-batches-", dir=SHARED_MEMORY if roomy else None) as folder,
        contextlib.closing(processes.in_order(fill, tasks, count)) as filled,
    ):
        for step in itertools.count(order.first_step):
            columns = _columns(itertools.islice(filled, len(shares)))
            path = Path(folder, str(step))
            os.truncate(path, padded * image_bytes)
            pixels = np.memmap(path, np.uint8, "r", shape=(padded, size, size, 3))
            path.unlink()
            yield {"image": np.asarray(pixels), **columns}


def boxes(crop: Crop, shapes: np.ndarray, order: Order) -> Generator[np.ndarray, None, None]:
    """Yields each step's rows with the very boxes that `in_threads` would cut, given each copy's height and width."""
    sides = shapes[:, ::-1].tolist()
    drawn = order.stream.random_map(lambda row, rng: (row, *crop.box(sides[row][0], sides[row][1], rng)))

    def draw(step: int) -> np.ndarray:
        return np.array([drawn[position] for position in order.positions(step)], np.int32).reshape(-1, 5)

    return processes.in_order(draw, itertools.count(order.first_step), min(threads.CORES, DRAWING_PROCESSES))


def _crops(decoded: Decoded, order: Order, swap: Swap | None) -> grain.MapDataset:
    """Returns the endless stream of each crop with its label and attribute."""

    def cut(row: int, rng: np.random.Generator) -> tuple[np.ndarray, int, int]:
        example = decoded[row]
        swapped = swap and swap(row, rng)
        copy = decoded.crop.working_copy(swapped) if swapped else example["image"]
        return decoded.crop(copy, rng), int(example["label"]), int(example["attribute"])

    return order.stream.random_map(cut)


def _shares(order: Order, workers: int) -> list[slice]:
    """Divides this host's rows of a batch among the workers. Even no rows make one share."""
    each = max(1, -(-len(order.own_rows) // workers))
    return [slice(start, start + each) for start in range(0, max(1, len(order.own_rows)), each)]


def _columns(shares: Iterable[list[Any]]) -> Batch:
    labels, attributes = np.array([pair for share in shares for pair in share], np.int32).reshape(-1, 2).T
    return {"label": labels, "attribute": attributes}


def eval_batches(
    examples: Sequence[Example], *, size: int, batch_size: int, own_rows: Sequence[int] | None = None
) -> contextlib.closing[Any]:
    """Yields every example once, in order. The last batch may be short, and with `own_rows` even empty.

    Every host gets equally many batches, to avoid a deadlock.
    """
    rows = range(batch_size) if own_rows is None else own_rows
    whole_batches, rest = divmod(len(examples), batch_size)
    count = whole_batches * len(rows) + sum(row < rest for row in rows)

    def own_example(index: int) -> Example:
        example = examples[index // len(rows) * batch_size + rows[index % len(rows)]]
        pixels = example["image"]
        if getattr(pixels, "shape", None) != (size, size, 3):
            pixels = images.squash(images.decode(pixels), size)
        return {"image": pixels, "label": np.int32(example["label"]), "attribute": np.int32(example["attribute"])}

    def batches() -> Generator[Batch, None, None]:
        made = 0
        if count:
            options = grain.ReadOptions(num_threads=threads.COUNT, prefetch_buffer_size=max(len(rows), threads.COUNT))
            own = grain.MapDataset.range(count).map(own_example).to_iter_dataset(options).batch(len(rows))
            with contextlib.closing(iter(own)) as filled:
                for batch in filled:
                    made += 1
                    yield batch
        for _ in range(made, whole_batches + bool(rest)):
            yield {"image": np.zeros((0, size, size, 3), np.uint8), **_columns([])}

    return contextlib.closing(batches())
