"""A run's data is read, checked against the config, and stored."""

import logging

import numpy as np
from ml_collections import ConfigDict

from vitspur.config import READER_OPTIONS, fill_in
from vitspur.data import readers, splitting, store
from vitspur.data.records import SPLITS, Source
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress

log = logging.getLogger(__name__)

# With 20 images, a 95% interval can still be 40 points wide.
TINY = {"train": 10, "val": 20, "test": 20}


def prepare(config: ConfigDict, progress: Progress) -> store.Dataset:
    fill_in(config)
    source = readers.read(config.data.name, config.data.source, **{key: config.data[key] for key in READER_OPTIONS})
    _check_splits(config, source)
    dataset = store.store(config.data.name, source, progress)
    if config.data.drop_minority:
        dataset = _drop_minority(dataset, config.data.drop_minority, config.seed)
        _check_splits(config, dataset.source)
    if config.data.holdout:
        held = splitting.holdout(dataset.source.records, config.data.holdout, config.seed)
        dataset = dataset.holding_out(held, f"{dataset.source.description}; {len(held):,} training images withheld")
    for warning in warnings(dataset):
        log.warning(warning)
    return dataset


def warnings(dataset: store.Dataset) -> list[str]:
    """Returns what could make a result on this data worthless."""
    source = dataset.source
    return [*_missing_classes(source), *empty_groups(source), *_tiny_groups(source), *_leaks(dataset)]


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
    pairs = [f"{copy.id} ({copy.split}) is {first.id} ({first.split})" for first, copy in dataset.leaks]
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
