"""A run's data: read, checked against the config, and stored."""

import logging

import numpy as np
from ml_collections import ConfigDict

from vitspur.analysis.groups import Groups
from vitspur.data import readers, store
from vitspur.data.records import SPLITS, Source
from vitspur.errors import InputError
from vitspur.progress import Progress
from vitspur.report.tables import Table, counts_table

log = logging.getLogger(__name__)


def prepare(config: ConfigDict, progress: Progress) -> store.Dataset:
    source = readers.read(config.data.name, config.data.source)
    _check_splits(config, source)
    for warning in empty_groups(source):
        log.warning(warning)
    return store.store(config.data.name, source, progress)


def groups_of(source: Source) -> Groups:
    return Groups(source.classes, source.attributes, source.group_counts("train"))


def group_table(source: Source) -> Table:
    counts = {split: source.group_counts(split).ravel().tolist() for split in SPLITS}
    return counts_table(f"Images by class/{source.attribute_name}", groups_of(source).names, counts)


def empty_groups(source: Source) -> list[str]:
    names = np.array(groups_of(source).names)
    warnings = []
    for split in SPLITS:
        counts = source.group_counts(split).ravel()
        if counts.any() and not counts.all():
            warnings.append(
                f"The {split} split has no {', '.join(names[counts == 0])} images; its worst group leaves them out."
            )
    return warnings


def _check_splits(config: ConfigDict, source: Source) -> None:
    for name, count in zip(source.classes, source.group_counts("train").sum(axis=1), strict=True):
        if not count:
            raise InputError(f"data.source has no training images of class {name}. Check its labels and splits.")
    for split in config.eval.splits:
        if not source.group_counts(split).any():
            raise InputError(f"data.source has no {split} images. Add some, or take {split} out of eval.splits.")
    if config.train.eval_every and not source.group_counts("val").any():
        raise InputError("data.source has no val images to check during training. Add some, or set train.eval_every=0.")
