"""`vitspur predict` classifies images with any model that `audit` takes."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from vitspur import threads
from vitspur.classifiers.cards import numbered
from vitspur.classifiers.options import ModelOptions
from vitspur.classifiers.outputs import UNCLEAR
from vitspur.classifiers.outside import Execution, OutsideModel, in_batches
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.config import CHOICES, check_bit_depth
from vitspur.data.formats import class_map, depths, folders, images
from vitspur.data.formats.class_map import ClassMap
from vitspur.data.formats.tables import as_text, line
from vitspur.errors import InputError, first_few, suggest
from vitspur.opening import open_model

log = logging.getLogger(__name__)

BATCH_SIZE = 16


def run(name: str, inputs: Sequence[Path], precision: str, bit_depth: int, options: ModelOptions) -> None:
    """Prints each batch as it is done. An unreadable image does not stop the rest, but fails the command."""
    if precision not in CHOICES["precision"]:
        raise InputError(f"precision cannot be {precision!r}. {suggest(precision, CHOICES['precision'])}")
    check_bit_depth(bit_depth, "--bit-depth")
    model = open_model(name, options, Execution(precision))
    if precision != "float32" and not isinstance(model, OutsideNetwork):
        raise InputError(f"--precision is for models that run in JAX, and {model.name} is {model.card.runs}.")
    paths = list(_image_files(inputs))
    if not paths:
        raise InputError(f"There are no images in {first_few([str(path) for path in inputs])}.")

    def read(path: Path) -> tuple[str, Any] | None:
        try:
            return str(path), model.prepare(depths.decode(path, bit_depth or model.card.bit_depth))
        except images.UNREADABLE as error:
            log.warning("Cannot read the image %s: %s", path, error)
            return None

    if isinstance(sys.stdout, io.TextIOWrapper):
        # File names that are not UTF-8 go out as they came.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    count = 0
    for batch in in_batches(filter(None, threads.in_order(read, paths)), BATCH_SIZE):
        names, prepared = zip(*batch, strict=True)
        logits = model.own_logits(names, prepared, "these images")
        if not count:  # Only now is it known how many classes a function has.
            renamed = class_map.without_data(model.card.class_names or numbered(logits.shape[1]), options.class_map)
            if model.has_unclear_scores:
                log.warning(f"{UNCLEAR} Until then there are no probabilities.")
            sys.stdout.write(line(["path", *_headings(model, renamed)]))
        for path, cells in zip(names, _cells(model, renamed, logits), strict=True):
            sys.stdout.write(line([as_text(path), *cells]))
        sys.stdout.flush()
        count += len(batch)
    if failed := len(paths) - count:
        raise InputError(f"{failed:,} of {len(paths):,} images cannot be read and have no row. Each is named above.")


def _headings(model: OutsideModel, renamed: ClassMap) -> list[str]:
    if model.card.is_multi_label:
        return [f"prob_{label}" for label in renamed.classes]
    return ["prediction", "probability"]


def _cells(model: OutsideModel, renamed: ClassMap, logits: np.ndarray) -> Iterator[list[str]]:
    """Yields each image's class and its probability, or the probability of each label of a multi-label model."""
    if model.card.is_multi_label:
        by_label = [logits[:, renamed.targets == place].max(axis=1) for place in range(len(renamed.classes))]
        yield from ([f"{share:.9g}" for share in row] for row in expit(np.transpose(by_label).astype(float)))
        return
    for probabilities in softmax(renamed.merge(logits), axis=-1):
        probability = "" if model.has_unclear_scores else f"{probabilities.max():.9g}"
        yield [as_text(renamed.classes[probabilities.argmax()]), probability]


def _image_files(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
        yield from folders.images_below(path) if path.is_dir() else [path]
