"""`vitspur predict` classifies images with any model that `audit` takes."""

import functools
import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from vitspur import api, threads
from vitspur.classifiers.base import Classifier, numbered
from vitspur.classifiers.opening import ModelOptions, open_model
from vitspur.config import CHOICES, check_bit_depth
from vitspur.data.formats import class_map, depths, folders, images
from vitspur.data.formats.tables import as_text, line
from vitspur.errors import InputError, first_few, suggest
from vitspur.predictors.function import in_batches
from vitspur.predictors.outputs import UNCLEAR, Checked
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
    num_classes = len(model.class_names) if model.class_names else None
    logits_of = Checked(_scores(model, precision), num_classes, model.outputs, model.is_repeatable)
    matched = functools.cache(
        lambda count: class_map.without_data(model.class_names or numbered(count), options.class_map)
    )

    paths = list(_image_files(inputs))

    def read(path: Path) -> tuple[str, Any]:
        try:
            return str(path), model.prepare(depths.decode(path, bit_depth or model.bit_depth))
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
        if logits_of.is_unclear and not count:
            log.warning(f"{UNCLEAR} Until then there are no probabilities.")
        sys.stdout.write(header * (not count))
        for path, chances in zip(names, softmax(classes.merge(logits), axis=-1), strict=True):
            probability = "" if logits_of.is_unclear else f"{chances.max():.9g}"
            sys.stdout.write(line([as_text(path), as_text(classes.classes[chances.argmax()]), probability]))
        sys.stdout.flush()
        count += len(batch)
    if not (count or failed):
        raise InputError(f"There are no images in {first_few([str(path) for path in inputs])}.")
    if failed:
        total = count + len(failed)
        raise InputError(f"{len(failed):,} of {total:,} images cannot be read and have no row. Each is named above.")


def _scores(model: Classifier, precision: str) -> Callable[[list[Any]], ArrayLike]:
    if model.scores:
        if precision != "float32":
            raise InputError(f"--precision is for models that run in JAX, and {model.name} is {model.runs}.")
        return model.scores
    assert model.network
    network = api.Model(adapt.with_settings(model.network, dtype=np.dtype(devices.compute_dtype(precision))))
    return lambda squares: network.logits(network.normalisation(np.stack(squares)))


def _image_files(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
        yield from folders.images_below(path) if path.is_dir() else [path]
