"""Measures what training batches at 384 px cost the host. Linux only, with two cores or more and 10 GB of memory.

    python benchmarks/input_pipeline.py [loop] [streaming] [photographs] [crops]

The images are cuts of scikit-learn's two sample photographs. They pass through the TFDS store, as a run's do.
"""

import collections
import contextlib
import functools
import itertools
import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image
from rounds import ROUNDS, alternating, processor, ratio
from sklearn.datasets import load_sample_images
from vitspur.configs.common import vit_recipe

from vitspur import threads
from vitspur.data import pipeline, preparation
from vitspur.data.crops import Crop
from vitspur.data.decoded import Decoded
from vitspur.data.formats.images import squash
from vitspur.data.sampling import Sampling
from vitspur.devices import flops
from vitspur.models import zoo
from vitspur.progress import silent
from vitspur.runs.experiment import Experiment
from vitspur.training import cropping, steps

SIZE = 384
WATERBIRDS = 4_795
FIRST_TIMED = 20  # steps of 512; an epoch has under 10
LAST_TIMED = 60


def photographs(folder: Path, count: int, width: int = 500) -> ConfigDict:
    """Writes JPEGs of 4 by 3, every fifth of them upright, and returns the recipe for them."""
    rng = np.random.default_rng(0)
    originals = load_sample_images().images
    lines = ["path,label,split"]
    (folder := folder / f"{count}_of_{width}").mkdir()
    for number in range(count):
        top = rng.integers(50)
        left = rng.integers(140)
        cut = Image.fromarray(originals[number % 2][top : top + 375, left : left + 500]).resize((width, width * 3 // 4))
        (cut if number % 5 else cut.transpose(Image.Transpose.ROTATE_90)).save(folder / f"{number}.jpg", quality=90)
        lines.append(f"{number}.jpg,{number % 2},train")
    (folder / "images.csv").write_text("\n".join(lines))
    config = vit_recipe("vit_test", "table")
    config.data.source = f"{folder}/images.csv"
    config.eval.splits = ()
    config.train.eval_every = 0
    config.data.val_share = config.data.test_share = 0.0
    return config


def family() -> list[Path]:
    """Returns the folders in /proc of this process and of its workers."""
    own = Path(f"/proc/{os.getpid()}")
    return [own, *(Path("/proc", pid) for path in own.glob("task/*/children") for pid in path.read_text().split())]


def milliseconds_by_thread() -> dict[Path, float]:
    return {
        path: int(path.read_text().split()[0]) / 1e6
        for process in family()
        for path in process.glob("task/*/schedstat")
    }


def resident_megabytes() -> float:
    return (
        sum(int((process / "statm").read_text().split()[1]) for process in family()) * os.sysconf("SC_PAGE_SIZE") / 1e6
    )


class TimedError(Exception):
    """Ends the run once its steps have been timed."""


def loop(folder: Path) -> None:
    """Runs the real loop with a step that costs nothing. A crop on the device costs nothing either, and is counted."""
    config = photographs(folder, WATERBIRDS)
    marks = list[dict[Path, float]]()
    config.train.checkpoint_every = 0
    measured = dict.fromkeys(("loss", "gradient_norm"), jax.numpy.float32(1))
    print("| `data.cropping` | Workers | Host CPU, ms an image | Busiest thread, ms a step |\n|---|---|---|---|")

    def free_step(state: Any, *_: Any) -> tuple[Any, dict[str, Any]]:
        if (step := next(counter)) in (FIRST_TIMED, LAST_TIMED):
            marks.append(milliseconds_by_thread())
        if step == LAST_TIMED:
            raise TimedError
        return state, dict(measured)

    # A TPU VM has the cores for all the processes that draw boxes. Here they share the cores, and each is timed.
    ways = [
        ("device", pipeline.DRAWING_PROCESSES),
        *itertools.product(("device", "threads", "processes"), [threads.CORES]),
    ]
    for method, workers in dict.fromkeys(ways):
        config.data.cropping = method
        counter = itertools.count()
        with (
            mock.patch.object(threads, "CORES", workers),
            mock.patch.object(steps, "make_train_step", return_value=free_step),
            mock.patch.object(cropping, "make_crop", return_value=lambda boxes: boxes),
            contextlib.suppress(TimedError),
        ):
            Experiment(config, folder / f"{method}_{workers}").run()
        spent = [(now - marks[-2].get(thread, 0)) / (LAST_TIMED - FIRST_TIMED) for thread, now in marks[-1].items()]
        print(f"| `{method}` | {workers} | {sum(spent) / config.train.batch_size:.3f} | {max(spent):.1f} |", flush=True)

    crop = jax.jit(functools.partial(cropping.crop, tallest=500, size=SIZE))
    analysis: Any = crop.lower(np.zeros((1000, 3 * 500), np.uint8), np.zeros(4, np.int32)).cost_analysis()
    cost = analysis["flops"]
    whole = flops.per_image(zoo.lookup("vit_ti16").network.clone(num_classes=2), SIZE, training=True)
    print(f"\nA crop on the device takes {cost / 1e9:.2f} GFLOP, {cost / whole:.1%} of ViT-Ti's training step.\n")


def opened(config: ConfigDict, batch_size: int, memory: int = 0) -> tuple[Decoded, pipeline.Order]:
    images = preparation.prepare(config, silent).images("train")
    order = pipeline.Order(Sampling(np.arange(len(images.records))).stream(0), batch_size, 0, range(batch_size))
    return Decoded(images.examples(), Crop(SIZE, random=True, reduces=True), images.digests, memory), order


def seconds_for(batches: Iterator[Any], count: int) -> float:
    started = time.perf_counter()
    for batch in itertools.islice(batches, count):
        batch["image"].max()  # The pixels must really arrive.
    return time.perf_counter() - started


def streaming(folder: Path) -> None:
    """Times worker processes that keep nothing decoded, on one core and on two."""
    decoded, order = opened(photographs(folder, 2048), 128)
    cores = sorted(os.sched_getaffinity(0))

    def rate(count: int) -> float:
        os.sched_setaffinity(0, cores[:count])
        with contextlib.closing(pipeline.in_processes(decoded, order, 128, count)) as batches:
            seconds_for(batches, 4)
            return 2048 / seconds_for(batches, 16)

    two, one = alternating(lambda: rate(2), lambda: rate(1))
    os.sched_setaffinity(0, cores)
    with contextlib.closing(pipeline.in_processes(decoded, order, 128, 2)) as batches:
        memory = [f"{resident_megabytes():.0f}" for _ in range(10) if seconds_for(batches, 16)]
    print(f"Streaming: {statistics.median(one):.0f} images/s on one core, {ratio(two, one)} that on two.")
    print(f"MB after each epoch, with the workers: {', '.join(memory)}.\n", flush=True)


def large_photographs(folder: Path) -> None:
    """Times two epochs after the first, of 12-megapixel photographs and of the same at 500 px."""
    configs = [photographs(folder, 256, width) for width in (4000, 500)]

    def seconds(batches: Generator[Any, None, None]) -> float:
        with contextlib.closing(batches):
            seconds_for(batches, 8)
            return seconds_for(batches, 16)

    ways = {
        "threads": lambda config: pipeline.in_threads(*opened(config, 32, memory=1 << 32), 32),
        "processes": lambda config: pipeline.in_processes(*opened(config, 32), 32, threads.CORES),
    }
    for name, way in ways.items():
        large, small = alternating(*(lambda config=config, way=way: seconds(way(config)) for config in configs))
        print(f"In {name}, an epoch of 12-megapixel photographs takes {ratio(large, small)} one of 500 px.", flush=True)


def crops(_: Path) -> None:
    """Compares 100 crops on the device with Pillow's, and as many of a reduced copy with those of its original."""
    on_device = jax.jit(functools.partial(cropping.crop, tallest=427, size=SIZE))
    rng = np.random.default_rng(0)
    crop = Crop(SIZE, random=True, reduces=True)
    errors = collections.defaultdict(list)
    for pixels in load_sample_images().images:
        lines = cropping.stacked([pixels]).lines
        large = Image.fromarray(np.tile(pixels, (7, 6, 1)))  # Tiled, as enlarging would leave no detail to lose.
        copy = Image.fromarray(crop.working_copy(large))
        for _turn in range(50):
            box = crop.box(pixels.shape[1], pixels.shape[0], rng)
            pillows = squash(Image.fromarray(pixels).crop(box), SIZE).astype(int)
            errors["on the device"].append(np.abs(np.asarray(on_device(lines, np.array(box))) - pillows).mean())
            left, top, right, bottom = box = crop.box(*copy.size, rng)
            across = large.width / copy.width
            down = large.height / copy.height
            area = left * across, top * down, min(right * across, large.width), min(bottom * down, large.height)
            pillows = np.asarray(large.resize((SIZE, SIZE), Image.Resampling.BILINEAR, area), int)
            errors["of a reduced copy"].append(np.abs(squash(copy.crop(box), SIZE) - pillows).mean())
    for way, each in errors.items():
        print(f"A crop {way} is {np.mean(each):.2f} levels from Pillow's on average, and the worst {max(each):.2f}.")


def main() -> None:
    logging.disable(logging.WARNING)
    print(f"{threads.CORES} cores of {processor()}. Ratios are medians of {ROUNDS} rounds.\n")
    parts = {"streaming": streaming, "photographs": large_photographs, "loop": loop, "crops": crops}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VITSPUR_CACHE"] = folder
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
