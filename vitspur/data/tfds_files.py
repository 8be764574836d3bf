"""TFDS writes and reads the store's ArrayRecord files.

Its builder classes need TensorFlow once a split passes 1000 MiB. Its sequential
writer does not, holds one image at a time, and keeps the order of the records.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from vitspur import threads
from vitspur.data import checking
from vitspur.data.records import SPLITS, Record, Source
from vitspur.progress import Advance, Progress

gcs_utils._is_gcs_disabled = True  # Else TFDS may look for a dataset of the same name in Google's bucket.

EXAMPLES_PER_SHARD = 10_000
# Every validation asks again, and a folder's name is the digest of its content.
_builder = functools.lru_cache(maxsize=8)(tfds.builder_from_directory)


def read(folder: Path, split: str) -> Sequence[dict[str, Any]]:
    # TFDS's own decoder misreads palette and CMYK images.
    return _builder(folder).as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})


def write(name: str, source: Source, folder: Path, version: str, progress: Progress) -> None:
    features = tfds.features.FeaturesDict(
        {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=source.classes),
            "attribute": tfds.features.ClassLabel(names=source.attributes if source.has_attribute else ["none"]),
        }
    )
    identity = tfds.core.DatasetIdentity(
        name, tfds.core.Version(version), str(folder), module_name="vitspur.data.store"
    )
    info = tfds.core.DatasetInfo(builder=identity, features=features, description=source.description)
    writer = tfds.core.SequentialWriter(info, EXAMPLES_PER_SHARD, file_format="array_record")
    splits = {split: records for split in SPLITS if (records := source.in_split(split))}
    writer.initialize_splits(list(splits))

    problems: list[str] = []
    total = sum(map(len, splits.values()))
    with progress("Preparing", "images", 0, total) as advance:
        # In one call, since each call rewrites the dataset's metadata.
        writer.add_examples({split: _examples(records, problems, advance) for split, records in splits.items()})
    writer.close_all()
    checking.refuse(problems, total, "data.source")


def _examples(records: Sequence[Record], problems: list[str], advance: Advance) -> Iterator[dict[str, Any]]:
    for record, file in zip(records, threads.in_order(checking.checked_file, records), strict=True):
        if isinstance(file, Exception):
            problems.append(checking.problem(record, file))
        else:
            yield {"id": record.id, "image": file, "label": record.label, "attribute": record.attribute}
        advance(1)
