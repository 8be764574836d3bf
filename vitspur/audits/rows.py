"""An audit judges a source's held-out rows, or all of its rows if it marks none."""

import dataclasses
import logging
from pathlib import Path

from ml_collections import ConfigDict

from vitspur.config import READER_OPTIONS
from vitspur.data import copies, leaks, readers
from vitspur.data.datasets import own
from vitspur.data.formats import split_names, tables
from vitspur.data.records import Record, Source
from vitspur.errors import InputError

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rows:
    source: Source  # with the judged rows as test, and the training rows only if a head is to be fitted on them
    which: str  # the judged rows, in words
    for_training: list[Record]  # what training data may be made of
    judges_training: bool = False  # whether those are the judged rows themselves
    # What a repair may fit on and choose by: `train` if the model may have learnt it, and else `val`.
    for_fitting: list[Record] = dataclasses.field(default_factory=list)
    has_test: bool = False  # whether the judged rows are apart from those


def read(config: ConfigDict, needs_images: bool, fits_a_head: bool) -> Rows:
    return of(_source(config, needs_images), config, needs_images, fits_a_head)


def of(source: Source, config: ConfigDict, needs_images: bool, fits_a_head: bool) -> Rows:
    splits = {record.split for record in source.records}
    # Stored predictions of one split have no folds, and no training rows to keep apart.
    if config.data.join_copies and (needs_images or len(splits) > 1):
        source = dataclasses.replace(source, records=copies.marked(source.records))
    if len(splits) == 1:
        records = [dataclasses.replace(record, split="test") for record in source.records]
        named = split_names.of(Path(config.data.source).stem)
        is_held_out = splits != {"train"} or named in ("val", "test")
        for_training = [] if is_held_out else records
        unseen = for_training or (records if splits == {"val"} or named == "val" else [])
        for_fitting = [dataclasses.replace(record, split="val") for record in unseen]
        whole = dataclasses.replace(source, records=records)
        return Rows(whole, f"all {len(records):,} images", for_training, judges_training=True, for_fitting=for_fitting)

    judged = "test" if "test" in splits else "val"
    for_training = leaks.safe_to_train_on(source)
    for_fitting = [*for_training, *leaks.safe_to_validate_on(source)]
    source = _without_copies_of_training(source, judged)
    kept = {judged: "test", "train": "train"} if fits_a_head else {judged: "test"}
    records = [
        dataclasses.replace(record, split=kept[record.split]) for record in source.records if record.split in kept
    ]
    # Among the rows that stay, the dataset gives this warning itself.
    shared = [] if fits_a_head else leaks.shared_units(source)
    audited = dataclasses.replace(source, records=records, warnings=[*source.warnings, *shared])
    return Rows(
        audited,
        f"its {len(audited.in_split('test')):,} {judged} images",
        for_training,
        for_fitting=for_fitting,
        has_test=judged == "test",
    )


def only_held_out_by(run: Path, rows: Rows) -> Rows:
    """Leaves out the images that a run may have trained on, if it drew its test split from these very rows."""
    held_out = _ids(run, "test")
    records = rows.source.records
    if not held_out or not held_out < {record.id for record in records}:
        return rows
    others = [record for record in records if record.id not in held_out]
    warning = (
        f"Only {len(held_out):,} of these {len(records):,} images were the run's test images. It may have been "
        "trained on the others, so they are left out. --split-column=none audits them all."
    )
    source = leaks.without(rows.source, others, "no test image of the run", warning)
    for_training = [record for record in rows.for_training if record.id not in held_out]
    validated = _ids(run, "val")
    for_fitting = [
        dataclasses.replace(record, split="val" if record.id in validated else "train") for record in for_training
    ]
    return Rows(
        source, f"the run's {len(held_out):,} test images", for_training, for_fitting=for_fitting, has_test=True
    )


def _ids(run: Path, split: str) -> set[str]:
    table = run / "predictions" / f"{split}.csv"
    return {row.cells["id"] for row in tables.read_rows(table, ["id"])} if table.is_file() else set()


def _source(config: ConfigDict, needs_images: bool) -> Source:
    options = {key: config.data[key] for key in READER_OPTIONS}
    if config.data.name == "spawrious":  # The whole set, which has no splits.
        options |= {"val_share": 0.0}
        return readers.read("spawrious", config.data.source, **options)
    if config.data.name != "table":
        return readers.read(config.data.name, config.data.source, **options | {"join_copies": True})
    options = readers.accepted("table", options | {"val_share": 0.0, "test_share": 0.0, "join_copies": False})
    source = own.read(config.data.source, **options, needs_training=False, needs_images=needs_images)
    log.info("Read as: %s.", source.reading)
    return source


def _without_copies_of_training(source: Source, judged: str) -> Source:
    trained_on = copies.in_splits(source.records, ["train"])
    records = source.in_split(judged)
    leaked = [record for record in records if record.same_as in trained_on]
    if len(leaked) == len(records):
        raise InputError(
            f"data.source: all {len(records):,} {judged} images have a copy among the training images, so none is held "
            "out. Give other images. To audit these all the same, set --config.data.join_copies=False."
        )
    warning = (
        f"{len(leaked):,} of the {len(records):,} {judged} images have a copy among the training images, so they are "
        "left out. skipped_rows.csv lists them."
    )
    return leaks.without(source, leaked, "a copy of a training image", warning)
