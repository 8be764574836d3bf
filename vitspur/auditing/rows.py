"""An audit judges a source's test rows, or all of its rows if it marks none as held out."""

import dataclasses
import logging

from ml_collections import ConfigDict

from vitspur.config import READER_OPTIONS
from vitspur.data import preparation, readers
from vitspur.data.datasets import own
from vitspur.data.records import Source

log = logging.getLogger(__name__)


def read(config: ConfigDict, needs_images: bool, fits_a_head: bool) -> tuple[Source, str]:
    """Returns the source and a sentence on its rows. Other splits are kept, as train, only to fit a head on."""
    options = {key: config.data[key] for key in READER_OPTIONS}
    if config.data.name == "table":
        options |= {"val_share": 0.0, "test_share": 0.0, "join_copies": fits_a_head and config.data.join_copies}
        options = readers.accepted("table", options)
        source = own.read(config.data.source, **options, needs_training=False, needs_images=needs_images)
        log.info("Read as: %s.", source.reading)
    else:
        source = readers.read(config.data.name, config.data.source, **options)

    splits = {record.split for record in source.records}
    judged = "test" if "test" in splits else "val" if "val" in splits and not fits_a_head else ""
    if not judged or len(splits) == 1:
        records = [dataclasses.replace(record, split="test") for record in source.records]
        return dataclasses.replace(source, records=records), f"all {len(records):,} images"
    kept = {judged: "test"} | ({"train": "train"} if fits_a_head else {})
    records = [dataclasses.replace(one, split=kept[one.split]) for one in source.records if one.split in kept]
    # Among the rows that stay, the dataset tells of them itself.
    leaks = [] if fits_a_head else preparation.shared_units(source)
    audited = dataclasses.replace(source, records=records, warnings=[*source.warnings, *leaks])
    return audited, f"its {len(audited.in_split('test')):,} {judged} images"
