"""A run's data is read, checked against the config, and stored."""

import collections
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.config import BEFORE_THE_KEY, PIXELS_BEFORE_THE_KEY, READER_OPTIONS, fill_in
from vitspur.data import readers, splitting, store
from vitspur.data.records import SPLITS, Source
from vitspur.errors import InputError, first_few, without_folders
from vitspur.progress import Progress

log = logging.getLogger(__name__)

# With 20 images, a 95% interval can still be 40 points wide.
TINY = {"train": 10, "val": 20, "test": 20}


def read(config: ConfigDict, stored: Mapping[str, Any] | None = None) -> Source:
    """Returns the source. With the config that a run `stored`, it has the groups and splits that the run had."""
    fill_in(config)
    options = {key: config.data[key] for key in READER_OPTIONS}
    if stored and config.data.name == "table":
        options |= {key: value for key, value in BEFORE_THE_KEY.items() if key not in stored["data"]}
    source = readers.read(config.data.name, config.data.source, **options)
    if options["infer_layout"] != config.data.infer_layout:
        source = dataclasses.replace(
            source, warnings=[*source.warnings, *_read_otherwise_today(source, config, options)]
        )
    _check_splits(config, source)
    return source


def prepare(
    config: ConfigDict, progress: Progress, stored: Mapping[str, Any] | None = None, source: Source | None = None
) -> store.Dataset:
    """Returns the dataset, from the `source` that `read` gave if there is one."""
    source, before = source or read(config, stored), stored["data"] if stored else config.data
    trained_with = {record.id: record for record in source.in_split("train")}
    unbinned = config.data.name == "table" and "bins" not in before and config.data.bins
    if config.eval.attributes or config.eval.unit_column or unbinned:
        source = _with_other_columns(source, config, config.data.infer_layout and "infer_layout" in before)
    depth, reduces = (config.data[key] if key in before else old for key, old in PIXELS_BEFORE_THE_KEY.items())
    dataset = dataclasses.replace(store.store(config.data.name, source, progress, depth), reduces_photographs=reduces)
    if config.data.drop_minority:
        dataset = _drop_minority(dataset, config.data.drop_minority, config.seed)
        _check_splits(config, dataset.source)
    if config.data.holdout:
        training = [trained_with[record.id] for record in dataset.records("train")]  # `eval` may name other units.
        held = splitting.holdout(training, config.data.holdout, config.seed)
        dataset = dataset.holding_out(held, f"{dataset.source.description}; {len(held):,} training images withheld")
    for warning in warnings(dataset):
        log.warning(warning)
    return dataset


def warnings(dataset: store.Dataset) -> list[str]:
    """Returns what could make a result on this data worthless."""
    source = dataset.source
    sizes = [*_missing_classes(source), *empty_groups(source), *_tiny_groups(source)]
    return [*source.warnings, *sizes, *_leaks(dataset), *shared_units(source)]


def shared_units(source: Source) -> list[str]:
    splits = collections.defaultdict(set)
    for record in source.records:
        splits[record.unit].add(record.split)
    shared = {unit for unit, found in splits.items() if unit and len(found) > 1}
    count = sum(record.unit in shared for record in source.records if record.split != "train")
    return [
        f"{count:,} held-out images share their {source.unit_name} with another split "
        f"({first_few(sorted(shared), 3)}), so accuracy on them may be too high."
    ] * bool(shared)


def _read_otherwise_today(source: Source, config: ConfigDict, options: Mapping[str, Any]) -> list[str]:
    """Returns a warning if an older run's reading of its source is not what a new run's would be."""
    logging.disable(logging.WARNING)  # The notes of the other reading are not this run's.
    try:
        today = readers.read("table", config.data.source, **{**options, "infer_layout": True})
        same = [(r.image, r.label, r.attribute, r.split) for r in today.records] == [
            (r.image, r.label, r.attribute, r.split) for r in source.records
        ]
        other = "" if same and today.group_names == source.group_names else f"read it as {today.reading}."
    except InputError as error:
        other = f"refuse it: {error}"
    finally:
        logging.disable(logging.NOTSET)
    return [f"This run keeps its reading of data.source, which may be wrong. A new run would {other}"] * bool(other)


def _with_other_columns(source: Source, config: ConfigDict, infer_layout: bool) -> Source:
    """Returns the source with the attributes and units that the verdict is to go by. Groups and splits stay."""
    if config.data.name != "table":
        raise InputError(f"Only a table's attributes and units can be changed, and data.name is {config.data.name}.")
    options = {key: config.data[key] for key in READER_OPTIONS} | {"val_share": 0, "test_share": 0}
    options["attribute_column"] = config.eval.attributes or config.data.attribute_column
    options["unit_column"] = config.eval.unit_column or config.data.unit_column
    other = readers.read("table", config.data.source, **options | {"join_copies": False, "infer_layout": infer_layout})
    records = [
        dataclasses.replace(record, values=new.values, unit=new.unit)
        for record, new in zip(source.records, other.records, strict=True)
    ]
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
    source, members = dataset.source, splitting.smallest_group(dataset.source.records, seed)
    dropped = members[: round(share * len(members))]
    name = source.group_names[members[0].label * len(source.attributes) + members[0].attribute]
    description = f"{source.description}; less {len(dropped):,} of the {len(members):,} training images of {name}"
    return dataset.without({record.id for record in dropped}, description)


def _missing_classes(source: Source) -> list[str]:
    return [
        f"The {split} split has no images of class {first_few(np.array(source.classes)[missing].tolist())}; "
        "none of its figures says anything about that class."
        for split, counts in _counts(source).items()
        if (missing := counts.sum(axis=1) == 0).any()
    ]


def _tiny_groups(source: Source) -> list[str]:
    names, found = source.group_names, []
    for split, counts in _counts(source).items():
        tiny = [f"{name} ({count})" for name, count in zip(names, counts.flat, strict=True) if 0 < count < TINY[split]]
        if tiny:
            effect = (
                "the result will vary much with which images they are"
                if split == "train"
                else "such accuracies are mostly noise"
            )
            found.append(f"The {split} split has tiny groups, under {TINY[split]} images: {first_few(tiny)}; {effect}.")
    return found


def _leaks(dataset: store.Dataset) -> list[str]:
    if not dataset.leaks:
        return []
    pairs = [
        " is ".join(f"{without_folders(one.id)} ({one.split})" for one in reversed(pair)) for pair in dataset.leaks
    ]
    return [
        f"The same image is in two splits, {len(pairs):,} times: {first_few(pairs, 3)}. "
        "Such duplicates are not held out, so accuracy on them is too high."
    ]


def _counts(source: Source) -> dict[str, np.ndarray]:
    """Returns the group counts of the splits that the source has."""
    return {split: counts for split in SPLITS if (counts := source.group_counts(split)).any()}


def _check_splits(config: ConfigDict, source: Source) -> None:
    for name, count in zip(source.classes, source.group_counts("train").sum(axis=1), strict=True):
        if not count:
            advice = "Check its labels and splits" + (", or lower data.drop_minority" * bool(config.data.drop_minority))
            raise InputError(f"data.source has no training images of class {name}. {advice}.")
    for split in config.eval.splits:
        if not source.group_counts(split).any():
            raise InputError(f"data.source has no {split} images. Add some, or take {split} out of eval.splits.")
    if config.train.epoch_curves and not source.group_counts("test").any():
        raise InputError("data.source has no test images to draw a curve of. Set train.epoch_curves=False.")
    if config.train.eval_every and not source.group_counts("val").any():
        raise InputError("data.source has no val images to check during training. Add some, or set train.eval_every=0.")
