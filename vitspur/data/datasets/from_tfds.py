"""`tfds:NAME` is an image dataset that TFDS has prepared. Its images are unpacked into the cache once."""

import dataclasses
import logging
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vitspur import cache, files
from vitspur.config import READER_OPTIONS
from vitspur.data.datasets import published
from vitspur.data.formats import names, tfds_shards
from vitspur.data.records import SPLIT_NAMES, Entry, Source
from vitspur.errors import InputError, first_few, first_line, suggest

log = logging.getLogger(__name__)

INFO = "dataset_info.json"
TABLE = "examples.json"
LAYOUT_VERSION = 1  # of the unpacked folder
IMAGES_IN_A_FOLDER = 10_000

Features = Mapping[str, Any]  # TFDS's connectors, by their paths, such as `attributes/Male`
Cells = dict[str, str]


def read(
    source: str,
    *,
    variant: str,
    path_column: str = "",
    label_column: str = "",
    attribute_column: str = "",
    val_share: float = 0.2,
    test_share: float = 0.2,
    split_seed: int = 0,
    bins: int = READER_OPTIONS["bins"],
) -> Source:
    import tensorflow_datasets as tfds  # Not above: it takes seconds.

    info = _open(variant, source)
    features = dict(_flattened(info.features))
    pictures = [name for name, feature in features.items() if isinstance(feature, tfds.features.Image)]
    scalars = {name: feature for name, feature in features.items() if feature.shape == ()}
    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
    image = _feature(
        "data.path_column", path_column, [*supervised[:1], "image", *pictures[: len(pictures) == 1]], pictures
    )
    label = _feature("data.label_column", label_column, [*supervised[1:2], "label"], list(scalars))
    splits = {split: words[0] for words in SPLIT_NAMES for split in info.splits if split.lower() in words}
    if len(set(splits.values())) < len(splits) or not splits:
        raise InputError(
            f"tfds:{variant} has the splits {first_few(list(info.splits), 8)}: one train, val or test is needed."
        )

    folder = _unpacked(info, list(splits), image, scalars)
    entries = [
        Entry(name, folder / name, cells[label], "", splits[split], cells=cells)
        for split, examples in files.read_json(folder / TABLE).items()
        for name, cells in examples.items()
    ]
    labelled = [entry for entry in entries if entry.label]
    present = {entry.label for entry in labelled}
    order = list(names.numbered("classes", present, "data.source"))
    if isinstance(scalars[label], tfds.features.ClassLabel) and scalars[label].num_classes:
        order = scalars[label].names
    if not attribute_column and len({entry.cells.get("attribute") for entry in labelled}) > 1:
        attribute_column = "attribute"
    classes = [name for name in order if name in present]
    made = published.source(labelled, classes, attribute_column, f"TFDS's {info.full_name}", bins)
    warnings = list(made.warnings)
    if len(labelled) < len(entries):
        warnings.append(f"{len(entries) - len(labelled):,} images have no label, so they are left out.")
    if others := [split for split in info.splits if split not in splits]:
        warnings.append(f"Left out are the splits {first_few(others, 8)}.")
    reading = f"TFDS's features {image} and {label}, in the splits {', '.join(splits)}"
    made = dataclasses.replace(made, warnings=warnings, reading=reading)
    return published.with_every_split(made, val_share, test_share, split_seed)


def _open(name: str, source: str) -> Any:
    """Returns the dataset's `DatasetInfo`, from its files alone."""
    import tensorflow_datasets as tfds

    if not name or "://" in source:
        raise InputError("Write data.name=tfds:NAME, and as data.source a TFDS data_dir on this machine, or nothing.")
    root = Path(source or tfds.core.constants.get_default_data_dir()).expanduser()
    folder = root if (root / INFO).is_file() else _prepared(name, root)
    described = folder / "features.json"
    # TFDS would import whatever module the file names.
    if foreign := set(_foreign_classes(files.read_json(described))):
        raise InputError(f"{described} names {min(foreign)}, a feature with code of its own, which is never run.")
    try:
        return tfds.builder_from_directory(folder).info
    except Exception as error:  # TFDS and protobuf have no common class for a damaged file.
        raise InputError(f"data.source: TFDS cannot open {folder} ({first_line(error)}).") from None


def _prepared(name: str, root: Path) -> Path:
    """Returns the folder of `dataset[/config][:version]`: by default the latest of the only or default config."""
    path, _, version = name.partition(":")
    folder = root / path
    default = folder / ".config" / "metadata.json"
    if default.is_file() and (folder / str(files.read_json(default).get("default_config_name"))).is_dir():
        folder /= files.read_json(default)["default_config_name"]
    found = [info.parent for pattern in ("*", "*/*") for info in folder.glob(f"{pattern}/{INFO}")]
    found = [each for each in found if re.fullmatch(re.escape(version) or r"\d+\.\d+\.\d+", each.name)]
    if not found:
        raise InputError(
            f"data.source: {root} has no prepared dataset {name}. Prepare it with tfds.builder(NAME)."
            "download_and_prepare(), or give its data_dir as --config.data.source=PATH."
        )
    if len(configs := sorted({each.parent.name for each in found})) > 1:
        raise InputError(f"{folder} has several configs. Name one, as in data.name=tfds:{path}/{configs[0]}.")
    return max(found, key=lambda each: [int(part) for part in re.findall(r"\d+", each.name)])


def _foreign_classes(node: Any) -> Iterator[str]:
    """Yields the classes that a description of features names, and that are not TFDS's own."""
    for key, value in node.items() if isinstance(node, dict) else ():
        names_a_class = key in ("pythonClassName", "python_class_name", "type") and isinstance(value, str)
        if names_a_class and not value.startswith("tensorflow_datasets.core.features."):
            yield value
        yield from _foreign_classes(value)


def _flattened(feature: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the features that an example has one of. Sequences, such as a detector's boxes, are left out."""
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.FeaturesDict):
        for name, inner in feature.items():
            yield from _flattened(inner, f"{path}/{name}" if path else name)
    elif isinstance(feature, tfds.features.Image | tfds.features.Tensor):
        yield path, feature


def _feature(key: str, given: str, usual: list[str], offered: list[str]) -> str:
    for name in [given] if given else usual:
        if name in offered:
            return name
    problem = f"{key} cannot be {given!r}" if given else f"Name the dataset's feature as {key}"
    raise InputError(f"{problem}. {suggest(given, offered) if offered else 'It has none of that kind.'}")


def _unpacked(info: Any, splits: list[str], image: str, scalars: Features) -> Path:
    """Returns a folder with the images' files, and a table of each one's other features."""
    shards = {split: [Path(path) for path in info.splits[split].filepaths] for split in splits}
    every_file = [*sorted(Path(info.data_dir).glob("*.json")), *sorted(Path(info.data_dir).glob("*.txt"))]
    every_file += [path for paths in shards.values() for path in paths]
    if missing := [str(path) for path in every_file if not path.is_file()]:
        raise InputError(f"data.source: the dataset lacks {first_few(missing)}. Prepare it again.")
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in every_file]
    folder = files.cache_folder("unpacked") / files.digest([LAYOUT_VERSION, image, stamps])[:32]
    with cache.building(folder) as draft:
        if draft:
            log.info("Unpacking %s", info.data_dir)
            table = {split: dict(_unpack(info, split, draft, image, scalars)) for split in splits}
            files.write_json(draft / TABLE, table)
    return folder


def _unpack(info: Any, split: str, folder: Path, image: str, scalars: Features) -> Iterator[tuple[str, Cells]]:
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in tfds_shards.READERS:
        raise InputError(f"{info.data_dir} is stored as {file_format}. vitspur reads {', '.join(tfds_shards.READERS)}.")
    number = 0
    for shard in map(Path, info.splits[split].filepaths):
        try:
            for record in tfds_shards.READERS[file_format](shard):
                stored = tf_example_pb2.Example.FromString(record).features.feature
                name = f"{split}/{number // IMAGES_IN_A_FOLDER}/{number}"
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(stored[image].bytes_list.value[0])
                yield name, {key: _cell(stored[key], feature) for key, feature in scalars.items()}
                number += 1
        except (ValueError, IndexError, RuntimeError, struct.error, DecodeError) as error:
            raise InputError(f"data.source: {shard} is damaged ({first_line(error)}). Prepare it again.") from None
    if number != info.splits[split].num_examples:
        raise InputError(
            f"data.source: the split {split} should have {info.splits[split].num_examples:,} examples, but its files "
            f"hold {number:,}. Prepare it again."
        )


def _cell(stored: Any, feature: Any) -> str:
    """Returns a feature's one value as text. It is empty for none, and for TFDS's label of -1."""
    values = [*stored.int64_list.value, *stored.float_list.value, *stored.bytes_list.value]
    if not values:
        return ""
    value = values[0]
    if hasattr(feature, "int2str"):
        return "" if value < 0 else str(feature.int2str(value) if feature.num_classes else value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(bool(value) if feature.np_dtype == np.bool_ else value)
