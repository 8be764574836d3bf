"""The Hugging Face hub stores a dataset as Parquet, with each image's bytes, and the class names in the schema."""

import collections
import functools
import json
import re
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.data.formats import columns, folders, packed, sheets, tables
from vitspur.data.formats.catalogues import base
from vitspur.data.formats.catalogues.base import Catalogue, Item
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.packed import Packed
from vitspur.errors import InputError, first_few

KIND = "a Parquet file"
USUAL_IMAGE_COLUMNS = ("image", "img", "jpg", "png")
NO_LABEL = "-1"
ROWS_AT_A_TIME = 16
# A row group can be read only from its start. A larger one than this goes to a temporary file, and not to memory.
LARGEST_IN_MEMORY = 32 << 20
_ON_DISK = packed.RecentBlocks(4 << 30)


def holds_images(path: Path) -> bool:
    return path.suffix.lower() in tables.PARQUET and bool(_image_columns(_metadata(path)))


def read(paths: Sequence[Path], root: Path, image_column: str) -> Catalogue:
    base.check_one_dataset(paths, root)
    shards = [_Shard(path, image_column) for path in paths]
    first = shards[0]
    for shard in shards:
        if shard.columns != first.columns:
            raise InputError(f"data.source: {first.path} and {shard.path} have different columns. Name one of them.")

    def items(wanted: Sequence[str]) -> list[Item]:
        file_names = [name for shard in shards for name in shard.file_names()]
        listed = [item for shard in shards for item in shard.items(root, wanted)]
        if all(file_names) and len(set(file_names)) == len(listed):
            return [item._replace(id=name) for item, name in zip(listed, file_names, strict=True)]
        return listed

    usual = [name for name in ("label", *columns.LABELS, "cls") if name in first.columns]
    named = list(first.class_names) if len(first.class_names) == 1 else []
    return Catalogue(
        f"Parquet ({first_few([path.name for path in paths], 3)}), with images from {first.image_column}",
        first.columns,
        next(iter([*usual[:1], *named]), ""),
        items,
        first.lists,
        first.class_names,
        _missing_shards(paths),
    )


class _Shard:
    def __init__(self, path: Path, image_column: str) -> None:
        import pyarrow as pa

        self.path = path
        self._metadata = _metadata(path)
        offered = _image_columns(self._metadata)
        self.image_column = _chosen(list(offered), image_column, path)
        self._bytes = offered[self.image_column]
        schema = self._metadata.schema.to_arrow_schema()
        self.lists = [tables.heading(field.name) for field in schema if sheets.is_plain_list(field.type)]
        plain = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name not in offered]
        self.columns = {*map(tables.heading, plain), *self.lists}
        self.class_names = _class_names(self._metadata.metadata or {}, path)
        groups = [self._metadata.row_group(group) for group in range(self._metadata.num_row_groups)]
        place = _leaves(self._metadata).index(self._bytes)
        self._rows = [group.num_rows for group in groups]
        self._sizes = [group.column(place).total_uncompressed_size for group in groups]
        folders.check_expansion(path, sum(self._sizes), path.stat().st_size)

    def file_names(self) -> list[str]:
        """Returns what each image was called, which may be nothing."""
        leaf = f"{self.image_column}.path"
        if leaf not in _leaves(self._metadata):
            return [""]
        with sheets.explaining(self.path, KIND):
            return [name or "" for name in self._values(leaf)]

    def items(self, root: Path, wanted: Sequence[str]) -> Iterator[Item]:
        split = base.split_of(self.path, root)
        name = base.relative_name(self.path, root)
        places = ((group, row) for group, count in enumerate(self._rows) for row in range(count))
        rows = tables.each_row(self.path, wanted, (), Faults(), self.lists)
        for (group, place), row in zip(places, rows, strict=True):
            image = Packed(self.path, f"row {row.line}", functools.partial(self._read, group, place))
            yield Item(f"{name}/{row.line}", image, self.path, self._with_names(row), split)

    def _with_names(self, row: tables.Row) -> dict[str, str]:
        def name_of(number: str, names: Sequence[str]) -> str:
            if number in ("", NO_LABEL):
                return ""
            if not (number.isdecimal() and int(number) < len(names)):
                raise row.error(f"the class {number} is none of the {len(names):,} that the file's schema names.")
            return names[int(number)]

        cells = dict(row.cells)
        for column in cells.keys() & self.class_names.keys():
            names = self.class_names[column]
            if column in self.lists:
                cells[column] = base.as_list(name_of(number, names) for number in json.loads(cells[column] or "[]"))
            else:
                cells[column] = name_of(cells[column], names)
        return cells

    def _read(self, group: int, place: int) -> bytes:
        def load() -> _RowGroup:
            with sheets.explaining(self.path, KIND):
                return _RowGroup(self._values(self._bytes, [group]), self.path)

        recent = _ON_DISK if self._sizes[group] > LARGEST_IN_MEMORY else packed.IN_MEMORY
        content = recent.get((self, group), load).image(place)
        if not content:
            raise OSError("the row has no image's bytes. Save the dataset with its images embedded")
        return content

    def _values(self, leaf: str, groups: Sequence[int] | None = None) -> Iterator[Any]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self.path, metadata=self._metadata, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(ROWS_AT_A_TIME, groups, [leaf], use_threads=False):
                column = batch.column(0)
                yield from (column if leaf == self.image_column else column.flatten()[0]).to_pylist()


class _RowGroup:
    """Holds the images of one row group, end to end."""

    def __init__(self, images: Iterable[bytes | None], path: Path) -> None:
        folder = str(files.cache_folder("unpacked"))
        self._file = tempfile.SpooledTemporaryFile(LARGEST_IN_MEMORY, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = [0]
        packed_size = path.stat().st_size
        for content in images:
            self._starts.append(len(self) + self._file.write(content or b""))
            folders.check_expansion(path, len(self), packed_size)  # Parquet stores a repeated value once.

    def __len__(self) -> int:
        return self._starts[-1]

    def image(self, place: int) -> bytes:
        with self._lock:
            self._file.seek(self._starts[place])
            return self._file.read(self._starts[place + 1] - self._starts[place])


def _metadata(path: Path) -> Any:
    import pyarrow.parquet as pq

    with sheets.explaining(path, KIND):
        return pq.read_metadata(path)


def _leaves(metadata: Any) -> list[str]:
    return [metadata.schema.column(place).path for place in range(metadata.num_columns)]


def _image_columns(metadata: Any) -> dict[str, str]:
    """Returns the leaf that holds the bytes, for each column of images: the hub's records, or bare bytes."""
    import pyarrow as pa

    leaves = {}
    for field in metadata.schema.to_arrow_schema():
        is_bytes = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        if pa.types.is_struct(field.type) and "bytes" in field.type.names:
            leaves[field.name] = f"{field.name}.bytes"
        elif is_bytes and re.search("|".join(USUAL_IMAGE_COLUMNS), field.name.lower()):
            leaves[field.name] = field.name
    return leaves


def _chosen(offered: Sequence[str], named: str, path: Path) -> str:
    usual = [name for name in offered if name.lower() in USUAL_IMAGE_COLUMNS] or offered
    candidates = [name for name in offered if tables.heading(name) == tables.heading(named)] if named else usual
    if len(candidates) != 1:
        raise InputError(f"{path} has images in {first_few(offered)}. Pick one with data.path_column.")
    return candidates[0]


def _class_names(metadata: Mapping[bytes, bytes], path: Path) -> dict[str, list[str]]:
    """Returns the names of each ClassLabel column, or of a list of them."""
    try:
        features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        inner = {
            name: each[0] if isinstance(each, list) else each.get("feature", each) for name, each in features.items()
        }
        return {
            tables.heading(name): [str(label).strip() for label in feature["names"]]
            for name, feature in inner.items()
            if feature.get("_type") == "ClassLabel"
        }
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
        raise InputError(
            f"{path}: the features in its schema are not as `datasets` writes them. Save it again."
        ) from None


def _missing_shards(paths: Sequence[Path]) -> list[str]:
    matches = ((path.parent, re.fullmatch(r"(.*)-\d+-of-(\d+).*", path.name)) for path in paths)
    found = collections.Counter((folder, match[1], int(match[2])) for folder, match in matches if match)
    return [
        f"Only {count:,} of the {total:,} shards of {split} are read, and shards are often sorted by class."
        for (_, split, total), count in found.items()
        if count < total
    ]
