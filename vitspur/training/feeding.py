"""The feed crops a run's training images where their size and the machine favour: see `data.cropping`."""

import contextlib
import logging
from collections.abc import Generator, Iterator

import numpy as np

from vitspur import threads
from vitspur.checks.background.augmentation import RandomSwaps
from vitspur.data import decoded, pipeline
from vitspur.data.crops import Crop
from vitspur.data.decoded import Decoded
from vitspur.data.records import labels_and_attributes
from vitspur.data.sampling import Sampling
from vitspur.devices import hardware, sharding
from vitspur.results.arrays import ArrayFolder
from vitspur.training import cropping, recipe
from vitspur.training.job import Job

log = logging.getLogger(__name__)

DEVICE_SHARE = 0.25  # of a device's memory, for the images
MAX_PROCESSES = 64


class Feed:
    def __init__(self, job: Job) -> None:
        config = job.config
        self._job = job
        self._images = job.dataset.images("train")
        random = config.data.augmentation != "none"
        precrop_size = recipe.precrop_size(config) if random else 0
        reduces = job.dataset.reduces_photographs
        self._crop = Crop(config.data.image_size, random, precrop_size, reduces, job.functions.augmentation)
        heights, widths = self._decoded().sampled_shapes().T
        count = len(self._images.records)
        on_device = hardware.memory_limit()
        self._device_room = DEVICE_SHARE * on_device if on_device else decoded.MEMORY_BYTES
        as_stack = cropping.stack_bytes(count * heights.mean(), widths.max())

        self.method = config.data.cropping
        if config.train.swap or self._crop.own:  # Masks, donors and the user's function stay in this process.
            self.method = "threads"
        elif self.method == "auto" and on_device:
            self.method = "device" if as_stack <= self._device_room else "processes"
        elif self.method == "auto":  # On a CPU the network takes far longer than the crops.
            self.method = "threads" if 3 * count * (heights * widths).mean() <= decoded.MEMORY_BYTES else "processes"
        self.device_bytes = int(min(as_stack, self._device_room)) if self.method == "device" else 0

    @contextlib.contextmanager
    def batches(
        self, sampling: Sampling, layout: sharding.BatchLayout, step: int
    ) -> Iterator[Iterator[sharding.Batch]]:
        """Yields the batches from `step` on, on the devices."""
        job = self._job
        config = self._job.config
        crop = None
        order = pipeline.Order(
            sampling.stream(config.seed), layout.batch_size, step, layout.own_rows(layout.batch_size)
        )
        if self.method == "threads":
            swap = None
            if config.train.swap:
                swap = RandomSwaps(job.context, config.train.swap, ArrayFolder(job.folder.analyses, "masks"))
            made = pipeline.in_threads(self._decoded(decoded.MEMORY_BYTES), order, layout.own_size, swap)
        elif self.method == "device" and (stack := self._stack()):
            crop = cropping.make_crop(stack, self._crop.size, layout)
            made = self._boxes(stack.starts, stack.shapes, order)
            del stack  # The devices have the pixels now.
        else:
            made = pipeline.in_processes(self._decoded(), order, layout.own_size, min(threads.CORES, MAX_PROCESSES))
        with contextlib.closing(made), contextlib.closing(sharding.prefetch(made, layout.put_train)) as placed:
            # The loop's own thread starts the crops, as all hosts must start their programs in the same order.
            yield ({**batch, "image": crop(batch["image"])} for batch in placed) if crop else placed

    def _decoded(self, memory: int = 0) -> Decoded:
        return Decoded(self._images.examples(), self._crop, self._images.digests, memory)

    def _stack(self) -> cropping.Stack | None:
        """Returns None if the images turn out too large for the devices."""
        source = self._decoded()
        copies = []
        heights = 0
        widest = 0
        with self._job.progress("Decoding", "images", 0, len(source)) as advance:
            for example in threads.in_order(source.__getitem__, range(len(source))):
                copies.append(copy := example["image"])
                heights = heights + copy.shape[0]
                widest = max(widest, copy.shape[1])
                if cropping.stack_bytes(heights, widest) > self._device_room:
                    log.info("The training images do not fit on the devices, so worker processes crop them.")
                    return None
                advance(1)
        return cropping.stacked(copies)

    def _boxes(
        self, starts: np.ndarray, shapes: np.ndarray, order: pipeline.Order
    ) -> Generator[sharding.Batch, None, None]:
        """Yields batches that have, in place of each image, its box in the stack."""
        labels, attributes = (column.astype(np.int32) for column in labels_and_attributes(self._images.records))
        with contextlib.closing(pipeline.boxes(self._crop, shapes, order)) as steps:
            for drawn in steps:
                rows = drawn[:, 0]
                boxes = drawn[:, 1:]
                boxes[:, 1::2] += starts[rows, None]
                yield {"image": boxes, "label": labels[rows], "attribute": attributes[rows]}
