"""Any source as a TFDS dataset of ArrayRecord files, cached by its content.

TFDS's builder classes need TensorFlow once a split passes 1000 MiB. Its sequential
writer does not, holds one image at a time, and keeps the order of the records.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from vitspur import files, threads
from vitspur.data import images
from vitspur.data.records import OOD, SPLITS, Record, Source
from vitspur.errors import InputError
from vitspur.progress import Advance, Progress

gcs_utils._is_gcs_disabled = True  # Else TFDS may look for a dataset of the same name in Google's bucket.

FORMAT_VERSION = "1.0.0"
EXAMPLES_PER_SHARD = 10_000
MAX_IMAGE_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Dataset:
    source: Source
    fingerprint: str  # of what a run trains and is scored on, so not of the OOD images
    folder: Path  # opens with `tfds.builder_from_directory`
    # Pairs of records in different splits whose images are the same, byte for byte.
    leaks: Sequence[tuple[Record, Record]] = ()

    def records(self, split: str) -> list[Record]:
        """In the order of `examples`."""
        return self.source.in_split(split)

    def examples(self, split: str) -> Sequence[dict[str, Any]]:
        # TFDS's own decoder misreads palette and CMYK images.
        decoders = {"image": tfds.decode.SkipDecoding()}
        return tfds.builder_from_directory(self.folder).as_data_source(split, decoders=decoders)


def store(name: str, source: Source, progress: Progress) -> Dataset:
    records, count = [*source.records, *source.ood], len(source.records)
    contents = _digests(records, progress)
    # Covers every label, split and image, and not where the files lie.
    digest = hashlib.sha256(json.dumps([source.classes, source.attributes]).encode())

    def take_in(part: slice) -> str:
        for record, content in zip(records[part], contents[part], strict=True):
            digest.update(json.dumps([record.id, record.label, record.attribute, record.split, content]).encode())
        return digest.hexdigest()

    fingerprint, with_ood = take_in(slice(count)), take_in(slice(count, None))
    folder = files.cache_folder(f"datasets/{name}") / f"{FORMAT_VERSION}-{with_ood[:32]}"
    with files.building(folder) as draft:
        if draft:
            _write(name, source, draft, progress)
    return Dataset(source, fingerprint, folder, _leaks(source.records, contents[:count]))


def _digests(records: Sequence[Record], progress: Progress) -> list[str]:
    digests, problems = [], []
    with progress("Reading", "images", 0, len(records)) as advance:
        for record in records:
            try:
                digests.append(hashlib.sha256(_content(record.image)).hexdigest())
            except (OSError, ValueError) as error:
                problems.append(_problem(record, error))
            advance(1)
    _refuse(problems, len(records))
    return digests


def _leaks(records: Sequence[Record], contents: Sequence[str]) -> list[tuple[Record, Record]]:
    first: dict[str, Record] = {}
    in_split_order = sorted(zip(records, contents, strict=True), key=lambda pair: SPLITS.index(pair[0].split))
    pairs = ((first.setdefault(content, record), record) for record, content in in_split_order)
    return [(original, copy) for original, copy in pairs if original.split != copy.split]


def _write(name: str, source: Source, folder: Path, progress: Progress) -> None:
    features = tfds.features.FeaturesDict(
        {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=source.classes),
            "attribute": tfds.features.ClassLabel(names=source.attributes if source.has_attribute else ["none"]),
        }
    )
    identity = tfds.core.DatasetIdentity(name, tfds.core.Version(FORMAT_VERSION), str(folder), module_name=__name__)
    info = tfds.core.DatasetInfo(builder=identity, features=features, description=source.description)
    writer = tfds.core.SequentialWriter(info, EXAMPLES_PER_SHARD, file_format="array_record")
    splits = {split: records for split in (*SPLITS, OOD) if (records := source.in_split(split))}
    writer.initialize_splits(list(splits))

    problems: list[str] = []
    total = sum(map(len, splits.values()))
    with progress("Preparing", "images", 0, total) as advance:
        # In one call, since each call rewrites the dataset's metadata.
        writer.add_examples({split: _examples(records, problems, advance) for split, records in splits.items()})
    writer.close_all()
    _refuse(problems, total)


def _examples(records: Sequence[Record], problems: list[str], advance: Advance) -> Iterator[dict[str, Any]]:
    for record, file in zip(records, threads.in_order(_checked_file, records), strict=True):
        if isinstance(file, Exception):
            problems.append(_problem(record, file))
        else:
            yield {"id": record.id, "image": file, "label": record.label, "attribute": record.attribute}
        advance(1)


def _content(image: Path | np.ndarray) -> bytes:
    if isinstance(image, np.ndarray):
        return image.tobytes()
    if image.stat().st_size > MAX_IMAGE_BYTES:
        raise ValueError(f"over the limit of {MAX_IMAGE_BYTES >> 30} GiB for an image")
    return image.read_bytes()


def _checked_file(record: Record) -> bytes | Exception:
    if isinstance(record.image, np.ndarray):
        return images.encode_png(record.image)
    try:
        images.decode(record.image)  # Now, rather than hours into training.
        return record.image.read_bytes()
    except images.UNREADABLE as error:
        return error


def _problem(record: Record, error: Exception) -> str:
    return f"\n  {record.image}: {getattr(error, 'strerror', None) or error}"


def _refuse(problems: list[str], total: int) -> None:
    if problems:
        hint = "If they are all in another folder, check the paths. " if len(problems) == total else ""
        raise InputError(
            f"data.source: {len(problems):,} of {total:,} images cannot be read. {hint}"
            f"Restore them, or remove their rows. The first:{''.join(problems[:5])}"
        )
