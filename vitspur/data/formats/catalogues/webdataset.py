"""WebDataset shards are tars in which the files of one sample share a name: 0001.jpg, 0001.cls, 0001.json."""

import contextlib
import functools
import itertools
import json
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from vitspur.data.formats import columns, folders, metadata, tables
from vitspur.data.formats.catalogues import base
from vitspur.data.formats.catalogues.base import Catalogue, Item
from vitspur.data.formats.packed import File, Packed
from vitspur.errors import InputError, first_few, first_line

SHARD = re.compile(r".+\.(tar|tgz|tar\.gz)", re.IGNORECASE)
CLASS = "cls"
CLASS_NAMES = "classnames.txt"
TEXTS = (CLASS, "cls2", "class", "label", "txt")
LOOKED_AT = 20  # members, to tell a shard from an archive of folders
MAX_FIELD_BYTES = 1 << 20


def is_shard(path: Path) -> bool:
    """Tells by its first members: a class beside an image, or a record beside one that lies in no folder."""
    if not SHARD.fullmatch(path.name):
        return False
    names = []
    with contextlib.suppress(*folders.DAMAGED), tarfile.open(path) as tar:
        for member in itertools.islice(tar, LOOKED_AT):
            names.append(member.name.removeprefix("./"))
            if member.offset_data + member.size > folders.RATIO_BEYOND_BYTES:
                break
    with_images = {_parts(name)[0] for name in names if name.lower().endswith(folders.IMAGE_SUFFIXES)}
    return any(
        key in with_images and (field == CLASS or (field in (*TEXTS, "json") and "/" not in key))
        for key, field in map(_parts, names)
    )


def read(paths: Sequence[Path], root: Path, image_field: str) -> Catalogue:
    base.check_one_dataset(paths, root)
    class_names = _class_names(paths[0])
    items = [item for path in paths for item in _items(path, root, image_field, class_names)]
    if len({item.id for item in items}) < len(items):  # Each shard may count from 0.
        items = [item._replace(id=f"{base.relative_name(item.origin, root)}/{item.id}") for item in items]
    offered = base.columns_of(items)
    return Catalogue(
        f"WebDataset shards ({first_few([base.relative_name(path, root) for path in paths], 3)})",
        offered,
        next((name for name in (CLASS, "label", *columns.LABELS) if name in offered), ""),
        lambda wanted: items,
        {name for item in items for name, cell in item.cells.items() if cell.startswith('["') or cell == "[]"},
        {CLASS: class_names},
    )


def _items(shard: Path, root: Path, image_field: str, class_names: Sequence[str]) -> Iterator[Item]:
    samples: dict[str, dict[str, File]] = {}
    for name, file in _members(shard):
        key, field = _parts(name)
        if samples.setdefault(key, {}).setdefault(field, file) is not file:
            raise InputError(f"data.source: {shard} has {name} twice. Write the shard again.")
    split = base.split_of(shard, root)
    for key, fields in samples.items():
        images = [field for field in fields if f".{field}".endswith(folders.IMAGE_SUFFIXES)]
        if not images and CLASS not in fields:  # such as a README
            continue
        plain = [field for field in images if "." not in field] or images
        chosen = [field for field in images if field == image_field] if image_field else plain
        if len(chosen) != 1:
            has = first_few(list(fields))
            raise InputError(f"data.source: {key} in {shard} has {has}. Name its one image with data.path_column.")
        yield Item(f"{key}.{chosen[0]}", fields[chosen[0]], shard, _cells(fields, class_names), split)


def _cells(fields: Mapping[str, File], class_names: Sequence[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for field in [name for name in ("json", *TEXTS) if name in fields]:
        try:
            content = fields[field].read_bytes()
            if len(content) > MAX_FIELD_BYTES:
                raise ValueError(f"it is over the limit of {MAX_FIELD_BYTES >> 20} MiB")
            text = content.decode("utf-8-sig").strip()
            record = json.loads(text) if field == "json" else {field: text}
        except (ValueError, RecursionError) as error:
            raise InputError(f"data.source: cannot read {fields[field]}: {first_line(error)}.") from None
        cells |= base.cells_of(record if isinstance(record, dict) else {"label": record})
    number = cells.get(CLASS, "")
    if number == "-1":
        cells[CLASS] = ""
    elif class_names and number.isdecimal():
        if int(number) >= len(class_names):
            where = fields.get(CLASS) or fields["json"]
            raise InputError(f"data.source: {where} is of class {number}, but {CLASS_NAMES} has {len(class_names):,}.")
        cells[CLASS] = class_names[int(number)]
    return cells


def _members(shard: Path) -> Iterator[tuple[str, File]]:
    """A compressed tar can be read only from its start, so that is unpacked into the cache."""
    if shard.suffix.lower() != ".tar":
        folder = folders.as_folder(str(shard))
        yield from ((base.relative_name(path, folder), path) for path in folders.files_below(folder))
        return
    try:
        with tarfile.open(shard, "r:") as tar:
            members = [member for member in tar if member.isfile() or member.islnk()]
            if tar.offset + tarfile.BLOCKSIZE > shard.stat().st_size:
                raise tarfile.ReadError("it lacks its end")
            # tar stores equal files once, if they are hard links.
            stored = {member.name: member for member in members if member.isfile()}
            contents = [stored[member.linkname] if member.islnk() else member for member in members]
    except folders.DAMAGED as error:
        raise InputError(
            f"data.source: {shard} is not a whole, plain tar ({first_line(error)}). Fetch it again."
        ) from None
    for member, content in zip(members, contents, strict=True):
        name = member.name.removeprefix("./")
        if content.issparse() or content.size > metadata.MAX_BYTES:
            raise InputError(f"data.source: {name} in {shard} is sparse, or over {metadata.MAX_BYTES >> 30} GiB.")
        if not PurePosixPath(name).name.startswith("."):
            yield name, Packed(shard, name, functools.partial(_read, shard, content.offset_data, content.size))


def _read(shard: Path, start: int, size: int) -> bytes:
    with shard.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _parts(name: str) -> tuple[str, str]:
    """Returns the sample's key, and what follows the first dot of the file's name."""
    folder, slash, file_name = name.rpartition("/")
    stem, _, field = file_name.partition(".")
    return folder + slash + stem, field.lower()


def _class_names(shard: Path) -> list[str]:
    for folder in shard.absolute().parents[:2]:
        if (folder / CLASS_NAMES).is_file():
            return [" ".join(words) for _, words in tables.spaced_lines(folder / CLASS_NAMES)]
    return []
