"""`vitspur predict` classifies images with an exported model."""

import io
import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from vitspur import api, threads
from vitspur.data.formats import folders, images
from vitspur.data.formats.tables import as_text, line
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)


def run(name: str, inputs: Sequence[Path], precision: str) -> None:
    """Prints each batch as it is done. An unreadable image does not stop the rest, but fails the command."""
    if missing := [str(path) for path in inputs if not path.exists()]:
        raise InputError(f"There is no such image or folder: {first_few(missing)}")
    model = api.load(name, precision=precision)

    def shrink(path: Path) -> tuple[Path, Image.Image | None]:
        try:
            return path, Image.fromarray(images.squash(images.decode(path), model.image_size))
        except images.UNREADABLE as error:
            log.warning("Cannot read the image %s: %s", path, error)
            return path, None

    if isinstance(sys.stdout, io.TextIOWrapper):
        # File names that are not UTF-8 go out as they came.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    count, failed = 0, 0
    pictures = threads.in_order(shrink, _image_files(inputs))
    while batch := list(itertools.islice(pictures, api.BATCH_SIZE)):
        readable = [(path, picture) for path, picture in batch if picture]
        predictions = model.predict([picture for _, picture in readable])
        if not count:
            sys.stdout.write(line(["path", "prediction", "probability"]))
        for (path, _), (label, probability) in zip(readable, predictions, strict=True):
            sys.stdout.write(line([as_text(str(path)), as_text(label), f"{probability:.9g}"]))
        sys.stdout.flush()
        count, failed = count + len(batch), failed + len(batch) - len(readable)
    if not count:
        raise InputError(f"There are no images in {first_few([str(path) for path in inputs])}.")
    if failed:
        raise InputError(f"{failed:,} of {count:,} images cannot be read and have no row. Restore or remove them.")


def _image_files(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
        yield from folders.images_below(path) if path.is_dir() else [path]
