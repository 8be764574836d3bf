"""Any source as a TFDS dataset of ArrayRecord files, cached by its content.

TFDS's builder classes need TensorFlow once a split passes 1000 MiB. Its sequential
writer does not, holds one image at a time, and keeps the order of the records.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from vitspur import files
from vitspur.data import images
from vitspur.data.records import SPLITS, Record, Source
from vitspur.errors import InputError
from vitspur.progress import Progress

gcs_utils._is_gcs_disabled = True  # Else TFDS may look for a dataset of the same name in Google's bucket.

FORMAT_VERSION = "1.0.0"
EXAMPLES_PER_SHARD = 10_000
MAX_IMAGE_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Dataset:
    source: Source
    fingerprint: str
    folder: Path  # opens with `tfds.builder_from_directory`

    def records(self, split: str) -> list[Record]:
        """In the order of `examples`."""
        return [record for record in self.source.records if record.split == split]

    def examples(self, split: str) -> Sequence[dict[str, Any]]:
        # TFDS's own decoder misreads palette and CMYK images.
        decoders = {"image": tfds.decode.SkipDecoding()}
        return tfds.builder_from_directory(self.folder).as_data_source(split, decoders=decoders)


def store(name: str, source: Source, progress: Progress) -> Dataset:
    fingerprint = _fingerprint(source)
    folder = files.cache_folder(f"datasets/{name}") / f"{FORMAT_VERSION}-{fingerprint[:32]}"
    with files.building(folder) as draft:
        if draft:
            _write(name, source, draft, progress)
    return Dataset(source, fingerprint, folder)


def _fingerprint(source: Source) -> str:
    """Covers every label, split and image, and not where the files lie."""
    digest = hashlib.sha256(json.dumps([source.classes, source.attributes]).encode())
    problems = []
    for record in source.records:
        try:
            content = hashlib.sha256(_content(record.image)).hexdigest()
        except (OSError, ValueError) as error:
            problems.append(_problem(record, error))
            continue
        digest.update(json.dumps([record.id, record.label, record.attribute, record.split, content]).encode())
    _refuse(problems, source)
    return digest.hexdigest()


def _write(name: str, source: Source, folder: Path, progress: Progress) -> None:
    features = tfds.features.FeaturesDict(
        {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=source.classes),
            "attribute": tfds.features.ClassLabel(names=source.attributes),
        }
    )
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version(FORMAT_VERSION), str(folder), module_name=__name__)
    info = tfds.core.DatasetInfo(builder=identity, features=features, description=source.description)
    writer = tfds.core.SequentialWriter(info, EXAMPLES_PER_SHARD, file_format="array_record")
    writer.initialize_splits([split for split in SPLITS if source.group_counts(split).any()])

    problems = []
    with progress("Preparing", "images", 0, len(source.records)) as advance:
        for record in source.records:
            try:
                image = _checked_file(record.image)
            except images.UNREADABLE as error:
                problems.append(_problem(record, error))
            else:
                example = {"id": record.id, "image": image, "label": record.label, "attribute": record.attribute}
                writer.add_examples({record.split: [example]})
            advance(1)
    writer.close_all()
    _refuse(problems, source)


def _content(image: Path | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        return image.tobytes()
    if image.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"over the limit of {MAX_IMAGE_BYTES >> 30} GiB for an image")
    return image.read_bytes()


def _checked_file(image: Path | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        return images.encode_png(image)
    images.decode(image)  # Now, rather than hours into training.
    return image.read_bytes()


def _problem(record: Record, error: Exception) -> str:
    return f"\n  {record.image}: {getattr(error, 'strerror', None) or error}"


def _refuse(problems: list[str], source: Source) -> None:
    if problems:
        raise InputError(
            f"data.source: {len(problems):,} of {len(source.records):,} images cannot be read. "
            f"Restore them, or remove their rows. The first:{''.join(problems[:5])}"
        )
