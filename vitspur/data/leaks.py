"""An image that is held out must not be trained on too, be it under another name or as a copy."""

import collections
import dataclasses
from collections.abc import Sequence

from vitspur.data import copies
from vitspur.data.records import SPLITS, Record, SkippedRow, Source


def without_copies_of_held_out(source: Source) -> Source:
    """Keeps each image only in the last split that has it, so that the test split stays whole."""
    later = {split: copies.in_splits(source.records, SPLITS[place + 1 :]) for place, split in enumerate(SPLITS)}
    leaking = [record for record in source.records if record.same_as in later[record.split]]
    warning = (
        f"The same image is in two splits, {len(leaking):,} times, if resized and re-encoded copies count. "
        "Each stays in the later split only; skipped_rows.csv lists the others."
    )
    return without(source, leaking, "a copy of a held-out image", warning)


def without(source: Source, records: Sequence[Record], reason: str, warning: str) -> Source:
    """Returns the source with these records among its skipped rows."""
    if not records:
        return source
    left_out = {(record.id, record.split) for record in records}
    return dataclasses.replace(
        source,
        records=[record for record in source.records if (record.id, record.split) not in left_out],
        skipped=[*source.skipped, *(SkippedRow(0, record.id, reason) for record in records)],
        warnings=[*source.warnings, warning],
    )


def safe_to_train_on(source: Source) -> list[Record]:
    """Returns the training records that share neither an image nor a unit with a held-out one."""
    return _apart_from(source, "train", ("val", "test"))


def safe_to_validate_on(source: Source) -> list[Record]:
    """Returns the validation records that share neither an image nor a unit with a test one."""
    return _apart_from(source, "val", ("test",))


def _apart_from(source: Source, split: str, later: Sequence[str]) -> list[Record]:
    images = copies.in_splits(source.records, later)
    units = {record.unit for record in source.records if record.unit and record.split in later}
    return [record for record in source.in_split(split) if record.same_as not in images and record.unit not in units]


def shared_units(source: Source) -> list[str]:
    """Warns of units in two of the source's own splits. It names none, as a report shows the warning."""
    splits = collections.defaultdict(set)
    for record in source.records:
        splits[record.unit].add(record.split)
    shared = {unit for unit, held in splits.items() if unit and len(held) > 1}
    if not shared:
        return []
    count = sum(record.unit in shared for record in source.records if record.split != "train")
    return [
        f"{count:,} held-out images share their {source.unit_name} with another split, so accuracy on them may be "
        "too high. With data.split_column=none, new splits keep each together."
    ]
