"""A run's data is read, checked against the config, and stored."""

import dataclasses
import logging
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.config import READER_OPTIONS
from vitspur.data import leaks, readers, splitting, store
from vitspur.data.reading import AS_CONFIGURED, Reading
from vitspur.data.records import SPLITS, Source
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress

log = logging.getLogger(__name__)

# With 20 images, a 95% interval can still be 40 points wide.
TINY = {"train": 10, "val": 20, "test": 20}


def read(config: ConfigDict, reading: Reading = AS_CONFIGURED) -> Source:
    options = {name: reading.option(config, name) for name in READER_OPTIONS}
    if config.data.name != "table":
        source = readers.read(config.data.name, config.data.source, **_reader_options(config))
    elif reading.lenient:
        source = readers.read("table", config.data.source, **options, lenient=True)
        source = dataclasses.replace(source, warnings=[*source.warnings, *_read_otherwise_today(source, config)])
    else:
        source = _read_table(config)
    _check_splits(config, source)
    return source


def prepare(
    config: ConfigDict, progress: Progress, reading: Reading = AS_CONFIGURED, source: Source | None = None
) -> store.Dataset:
    """Returns the dataset, from the `source` that `read` gave if there is one."""
    source = source or read(config, reading)
    trained_with = {record.id: record for record in source.in_split("train")}
    has_other_bins = config.data.name == "table" and reading.option(config, "bins") != config.data.bins
    if config.eval.attributes or config.eval.unit_column or has_other_bins:
        source = _with_other_columns(source, config, reading)
    dataset = store.store(config.data.name, source, progress, reading.option(config, "bit_depth"))
    dataset = dataclasses.replace(dataset, reduces_photographs=reading.option(config, "reduce_photographs"))
    if config.data.drop_minority:
        dataset = _drop_minority(dataset, config.data.drop_minority, config.seed)
        _check_splits(config, dataset.source)
    if config.data.holdout:
        training = [trained_with[record.id] for record in dataset.records("train")]  # `eval` may name other units.
        held = splitting.holdout(training, config.data.holdout, config.seed)
        dataset = dataset.holding_out(held, f"{dataset.source.description}; {len(held):,} training images withheld")
    if dataset.leaks:
        pairs = [f"{later.id} ({later.split}) is {first.id} ({first.split})" for first, later in dataset.leaks]
        log.info("In two splits: %s.", first_few(pairs, 3))
    for warning in warnings(dataset):
        log.warning(warning)
    return dataset


def warnings(dataset: store.Dataset) -> list[str]:
    """Returns what could make a result on this data worthless."""
    source = dataset.source
    sizes = [*_missing_classes(source), *empty_groups(source), *_tiny_groups(source)]
    return [*source.warnings, *sizes, *_leaks(dataset), *leaks.shared_units(source)]


def _reader_options(config: ConfigDict) -> dict[str, Any]:
    return {name: config.data[name] for name in READER_OPTIONS}


def _read_table(config: ConfigDict) -> Source:
    source = readers.read("table", config.data.source, **_reader_options(config))
    return leaks.without_copies_of_held_out(source)


def _read_otherwise_today(source: Source, config: ConfigDict) -> list[str]:
    """Returns a warning if a stored run's reading of its source is not what a new run's would be."""

    def rows(version: Source) -> list[tuple[Any, ...]]:
        return [(record.image, record.label, record.attribute, record.split) for record in version.records]

    logging.disable(logging.WARNING)  # The notes of the other reading are not this run's.
    try:
        today = _read_table(config)
        if rows(today) == rows(source) and today.group_names == source.group_names:
            return []
        verb = "read other rows, groups or splits"
        detail = " ".join([f"Read as: {today.reading}.", *today.warnings])
    except InputError as error:
        verb = "refuse it"
        detail = str(error)
    finally:
        logging.disable(logging.NOTSET)
    log.info("A new run would say: %s", detail)  # It may name files, which a report must not.
    return [f"This run keeps its reading of data.source, which may be wrong. A new run would {verb}."]


def _with_other_columns(source: Source, config: ConfigDict, reading: Reading) -> Source:
    """Returns the source with the attributes and units that the verdict is to go by. Groups and splits stay."""
    if config.data.name != "table":
        raise InputError(f"Only a table's attributes and units can be changed, and data.name is {config.data.name}.")
    options = _reader_options(config) | {"val_share": 0, "test_share": 0}
    options["attribute_column"] = config.eval.attributes or config.data.attribute_column
    options["unit_column"] = config.eval.unit_column or config.data.unit_column
    options |= {
        "join_copies": False,
        "infer_layout": reading.option(config, "infer_layout"),
        "lenient": reading.lenient,
    }
    other = readers.read("table", config.data.source, **options)
    listed = {(record.id, record.split): record for record in other.records}
    records = []
    for record in source.records:
        new = listed.get((record.id, record.split)) or listed[record.id, "train"]  # Its split may have been drawn.
        records.append(dataclasses.replace(record, values=new.values, unit=new.unit))
    changes = {name: getattr(other, name) for name in ("suspects", "unit_name", "warnings")}
    return dataclasses.replace(source, records=records, **changes)


def empty_groups(source: Source) -> list[str]:
    if not source.has_attribute:  # They are missing classes.
        return []
    names = np.array(source.group_names)
    return [
        f"The {split} split has no {first_few(names[empty].tolist(), 8)} images; its worst group leaves them out."
        for split, counts in _counts(source).items()
        if (empty := counts.ravel() == 0).any()
    ]


def _drop_minority(dataset: store.Dataset, share: float, seed: int) -> store.Dataset:
    """Removes a share of the smallest group. For one seed, a larger share removes all that a smaller one does."""
    source = dataset.source
    members = splitting.smallest_group(dataset.source.records, seed)
    dropped = members[: round(share * len(members))]
    name = source.group_names[members[0].label * len(source.attributes) + members[0].attribute]
    description = f"{source.description}; less {len(dropped):,} of the {len(members):,} training images of {name}"
    return dataset.without({record.id for record in dropped}, description)


def _missing_classes(source: Source) -> list[str]:
    own = np.array(source.classes[: len(source.classes) - source.foreign_classes])
    return [
        f"The {split} split has no images of class {first_few(own[missing].tolist())}; "
        "none of its figures says anything about that class."
        for split, counts in _counts(source).items()
        if (missing := counts[: len(own)].sum(axis=1) == 0).any()
    ]


def _tiny_groups(source: Source) -> list[str]:
    names = source.group_names
    messages = []
    for split, counts in _counts(source).items():
        tiny = [f"{name} ({count})" for name, count in zip(names, counts.flat, strict=True) if 0 < count < TINY[split]]
        if tiny:
            effect = (
                "the result will vary much with which images they are"
                if split == "train"
                else "such accuracies are mostly noise"
            )
            messages.append(
                f"The {split} split has tiny groups, under {TINY[split]} images: {first_few(tiny)}; {effect}."
            )
    return messages


def _leaks(dataset: store.Dataset) -> list[str]:
    if not dataset.leaks:
        return []
    return [
        f"The same image is in two splits, {len(dataset.leaks):,} times. "
        "Such duplicates are not held out, so accuracy on them is too high."
    ]


def _counts(source: Source) -> dict[str, np.ndarray]:
    """Returns the group counts of the splits that the source has."""
    return {split: counts for split in SPLITS if (counts := source.group_counts(split)).any()}


def _check_splits(config: ConfigDict, source: Source) -> None:
    for name, count in zip(source.classes, source.group_counts("train").sum(axis=1), strict=True):
        if not count:
            advice = "Check its labels and splits"
            if config.data.drop_minority:
                advice += ", or lower data.drop_minority"
            raise InputError(f"data.source has no training images of class {name}. {advice}.")
    for split in config.eval.splits:
        if not source.group_counts(split).any():
            raise InputError(f"data.source has no {split} images. Add some, or take {split} out of eval.splits.")
    if config.train.epoch_curves and not source.group_counts("test").any():
        raise InputError("data.source has no test images to draw a curve of. Set train.epoch_curves=False.")
    if config.train.eval_every and not source.group_counts("val").any():
        raise InputError("data.source has no val images to check during training. Add some, or set train.eval_every=0.")
