"""Any source is stored as a TFDS dataset of ArrayRecord files, cached by its content.

TFDS's builder classes need TensorFlow once a split passes 1000 MiB. Its sequential
writer does not, holds one image at a time, and keeps the order of the records.
"""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Self

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from vitspur import files, threads
from vitspur.data import checking, pipeline
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record, Source
from vitspur.errors import VitspurError, first_line
from vitspur.progress import Advance, Progress

gcs_utils._is_gcs_disabled = True  # Else TFDS may look for a dataset of the same name in Google's bucket.

FORMAT_VERSION = "1.0.0"
EXAMPLES_PER_SHARD = 10_000
# Every validation asks again, and a folder's name is the digest of its content.
_builder = functools.lru_cache(maxsize=8)(tfds.builder_from_directory)


@dataclasses.dataclass(frozen=True)
class Dataset:
    source: Source
    fingerprint: str
    folder: Path  # opens with `tfds.builder_from_directory`
    # Pairs of records in different splits whose images are the same, byte for byte.
    leaks: Sequence[tuple[Record, Record]] = ()
    # By an image's digest, the record of the earliest split that has it.
    by_digest: Mapping[str, Record] = dataclasses.field(default_factory=dict)
    train_rows: Sequence[int] | None = None  # if not all the stored ones
    digests: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # of each stored split's images
    holdout: Mapping[int, Record] = dataclasses.field(default_factory=dict)  # by row of the stored training split

    def records(self, split: str) -> list[Record]:
        """Returns a split's records, in the order of `examples`."""
        return self.source.in_split(split)

    def examples(self, split: str) -> Sequence[dict[str, Any]]:
        stored = self.stored(split)
        return stored if split != "train" or self.train_rows is None else pipeline.rows_of(stored, self.train_rows)

    def stored(self, split: str) -> Sequence[dict[str, Any]]:
        """Returns a split's stored examples, including the training images that the run goes without."""
        # TFDS's own decoder misreads palette and CMYK images.
        decoders = {"image": tfds.decode.SkipDecoding()}
        return _builder(self.folder).as_data_source(split, decoders=decoders)

    def images(self, split: str) -> ImageSet:
        """Returns the images of a split or of the holdout, for a predictor."""
        if split == "holdout":
            return self._stored_images("train").subset(list(self.holdout), list(self.holdout.values()))
        if split == "train" and self.train_rows is not None:
            return self._stored_images(split).subset(self.train_rows, self.records(split))
        return dataclasses.replace(self._stored_images(split), records=self.records(split))

    def _stored_images(self, split: str) -> ImageSet:
        return ImageSet((), self.digests[split], split, self.stored(split))

    def without(self, training_ids: Set[str], description: str) -> Self:
        """Returns the dataset with fewer training images, from the same stored files."""
        rows = [row for row, record in self._training().items() if record.id not in training_ids]
        kept = [record for record in self.source.records if record.split != "train" or record.id not in training_ids]
        return dataclasses.replace(
            self,
            source=dataclasses.replace(self.source, records=kept, official=False, description=description),
            fingerprint=files.digest([self.fingerprint, sorted(training_ids)]),
            train_rows=rows,
        )

    def holding_out(self, training_ids: Set[str], description: str) -> Self:
        holdout = {row: record for row, record in self._training().items() if record.id in training_ids}
        return dataclasses.replace(self.without(training_ids, description), holdout=holdout)

    def _training(self) -> dict[int, Record]:
        records = self.records("train")
        return dict(zip(self.train_rows or range(len(records)), records, strict=True))


def store(name: str, source: Source, progress: Progress) -> Dataset:
    contents = checking.digests(source.records, "data.source", progress)
    # Covers every label, split and image, and not where the files lie.
    digest = hashlib.sha256(json.dumps([source.classes, source.attributes]).encode())
    for record, content in zip(source.records, contents, strict=True):
        digest.update(json.dumps([record.id, record.label, record.attribute, record.split, content]).encode())

    folder = files.cache_folder(f"datasets/{name}") / f"{FORMAT_VERSION}-{digest.hexdigest()[:32]}"
    with files.building(folder) as draft:
        if draft:
            try:
                _write(name, source, draft, progress)
            except RuntimeError as error:  # ArrayRecord's word for a full disk.
                raise VitspurError(
                    f"Cannot write {folder} ({first_line(error)}). Make room there, or set VITSPUR_CACHE."
                ) from None

    return _indexed(source, contents, digest.hexdigest(), folder)


def in_place(source: Source, contents: Sequence[str]) -> Dataset:
    """Returns a dataset whose images are read where they lie. For a single pass, a copy would gain nothing."""
    return _indexed(source, contents, files.digest(contents), Path(), _InPlace)


class _InPlace(Dataset):
    def images(self, split: str) -> ImageSet:
        return ImageSet(self.records(split), self.digests[split], split)


def _indexed(
    source: Source, contents: Sequence[str], fingerprint: str, folder: Path, kind: type[Dataset] = Dataset
) -> Dataset:
    first: dict[str, Record] = {}
    in_split_order = sorted(zip(source.records, contents, strict=True), key=lambda pair: SPLITS.index(pair[0].split))
    pairs = ((first.setdefault(content, record), record) for record, content in in_split_order)
    leaks = [(original, copy) for original, copy in pairs if original.split != copy.split]
    by_split = {split: [content for record, content in in_split_order if record.split == split] for split in SPLITS}
    return kind(source, fingerprint, folder, leaks, first, digests=by_split)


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
