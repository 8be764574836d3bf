"""`vitspur predict` classifies images with any model that `audit` takes."""

import functools
import io
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from vitspur import api, threads
from vitspur.classifiers import class_map
from vitspur.classifiers.base import Classifier, numbered
from vitspur.classifiers.opening import ModelOptions, open_model
from vitspur.config import CHOICES, check_bit_depth
from vitspur.data.formats import folders, images
from vitspur.data.formats.tables import as_text, line
from vitspur.errors import InputError, first_few, suggest
from vitspur.predictors.function import Checked, in_batches
from vitspur.training import devices
from vitspur.weights import adapt

log = logging.getLogger(__name__)


def run(name: str, inputs: Sequence[Path], precision: str, bit_depth: int = 0, **of_model: str) -> None:
    """Prints each batch as it is done. An unreadable image does not stop the rest, but fails the command."""
    if precision not in CHOICES["precision"]:
        raise InputError(f"precision cannot be {precision!r}. {suggest(precision, CHOICES['precision'])}")
    check_bit_depth(bit_depth, "--bit-depth")
    options = ModelOptions(**of_model)
    model, failed = open_model(name, options), list[Path]()
    logits_of = Checked(_scores(model, precision), len(model.class_names) if model.class_names else None)
    matched = functools.cache(
        lambda count: class_map.without_data(model.class_names or numbered(count), options.class_map)
    )

    paths = list(_image_files(inputs))
    depth_of = _depths(paths, bit_depth or (model.network.bit_depth if model.network else 0))

    def read(path: Path) -> tuple[str, Any]:
        try:
            return str(path), model.prepare(images.decode(images.Shallow(path, depth_of(path))))
        except images.UNREADABLE as error:
            log.warning("Cannot read the image %s: %s", path, error)
            failed.append(path)
            return str(path), None

    if isinstance(sys.stdout, io.TextIOWrapper):
        # File names that are not UTF-8 go out as they came.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    header, count = line(["path", "prediction", "probability"]), 0
    readable = (pair for pair in threads.in_order(read, paths) if pair[1] is not None)
    for batch in in_batches(readable, api.BATCH_SIZE):
        names, pictures = zip(*batch, strict=True)
        logits = logits_of(names, list(pictures), "these images")
        classes = matched(logits.shape[1])
        sys.stdout.write(header * (not count))
        for path, chances in zip(names, softmax(classes.merge(logits), axis=-1), strict=True):
            sys.stdout.write(line([as_text(path), as_text(classes.classes[chances.argmax()]), f"{chances.max():.9g}"]))
        sys.stdout.flush()
        count += len(batch)
    if not (count or failed):
        raise InputError(f"There are no images in {first_few([str(path) for path in inputs])}.")
    if failed:
        total = count + len(failed)
        raise InputError(f"{len(failed):,} of {total:,} images cannot be read and have no row. Restore or remove them.")


def _scores(model: Classifier, precision: str) -> Callable[[list[Any]], ArrayLike]:
    if model.scores:
        if precision != "float32":
            raise InputError(f"--precision is for models that run in JAX, and {model.name} is {model.runs}.")
        return model.scores
    assert model.network
    network = api.Model(adapt.with_settings(model.network, dtype=np.dtype(devices.compute_dtype(precision))))
    return lambda squares: network.logits(network.normalisation(np.stack(squares)))


def _depths(paths: Sequence[Path], stated: int) -> Callable[[Path], int]:
    """Returns the function that gives a file's depth. Only a 16-bit file has to wait until all have been scanned."""
    common, lock = functools.cache(lambda: _common_depth(paths, stated)), threading.Lock()

    def depth_of(path: Path) -> int:
        if 0 < stated < images.FULL_DEPTH or _brightest(path) is None:
            return stated or images.FULL_DEPTH
        with lock:
            return common()

    return depth_of


def _brightest(path: Path) -> int | None:
    """Opens neither a JPEG, which never has 16 bits, nor a pipe, which can be read only once."""
    return images.brightest(path) if path.suffix.lower() not in (".jpg", ".jpeg") and path.is_file() else None


def _common_depth(paths: Sequence[Path], stated: int) -> int:
    """Returns the depth of the model's own run, or else that which a dataset of these images would have."""
    levels = [level for level in threads.in_order(_brightest, paths) if level is not None]
    if (used := images.bits_for(max(levels)) if levels else images.FULL_DEPTH) < images.FULL_DEPTH:
        how = (
            f"They are read at the model's depth of {stated}"
            if stated
            else f"They are read with {2**used - 1:,} as white"
        )
        log.warning(f"The 16-bit images use only their low {used} bits. {how}. --bit-depth sets another depth.")
    return stated or used


def _image_files(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
        yield from folders.images_below(path) if path.is_dir() else [path]
