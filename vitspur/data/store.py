"""Any source is stored as a TFDS dataset, cached by its content. TFDS is imported only to write or read one."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Self

from vitspur import cache, files
from vitspur.data import tfds_layout, views
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record, Source
from vitspur.progress import Progress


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
    reduces_photographs: bool = True  # `data.reduce_photographs`, as the run began

    def records(self, split: str) -> list[Record]:
        """Returns a split's records, in the order of `examples`."""
        return self.source.in_split(split)

    def examples(self, split: str) -> Sequence[dict[str, Any]]:
        stored = self.stored(split)
        return stored if split != "train" or self.train_rows is None else views.rows_of(stored, self.train_rows)

    def stored(self, split: str) -> Sequence[dict[str, Any]]:
        """Returns a split's stored examples, including the training images that the run goes without."""
        from vitspur.data import tfds_builders

        return tfds_builders.read(self.folder, split)

    def images(self, split: str) -> ImageSet:
        """Returns the images of a split or of the holdout, for a classifier."""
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


def store(name: str, source: Source, progress: Progress, bit_depth: int = 0) -> Dataset:
    """Has the dataset's TFDS builder write it, unless the cache holds the same content already."""
    content = tfds_layout.scan(source, progress, bit_depth)
    folder = files.cache_folder(f"datasets/{tfds_layout.builder_name(name)}") / content.config_name
    with cache.building(folder) as draft:
        if draft:
            from vitspur.data import tfds_builders

            tfds_builders.BUILDERS[name.partition(":")[0]](content=content, progress=progress).write(draft)
    return _indexed(content.source, content.digests, content.fingerprint, folder / tfds_layout.VERSION)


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
    leaks = []
    by_split = {split: list[str]() for split in SPLITS}
    for split, digests in by_split.items():
        for record, content in zip(source.records, contents, strict=True):
            if record.split == split:
                digests.append(content)
                if content and (original := first.setdefault(content, record)).split != split:
                    leaks.append((original, record))
    return kind(source, fingerprint, folder, leaks, first, digests=by_split)
