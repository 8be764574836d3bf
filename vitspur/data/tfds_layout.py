"""A dataset's place in TFDS's layout follows from its content: `<data_dir>/vitspur_<name>/<fingerprint>/<version>`."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path

from vitspur import files
from vitspur.data import checking
from vitspur.data.records import Source
from vitspur.progress import Progress

VERSION = "1.0.0"


@dataclasses.dataclass(frozen=True)
class Content:
    """Holds a source whose image files have been scanned."""

    source: Source
    digests: Sequence[str]  # of each record's image
    fingerprint: str  # covers every label, split and image, and not where the files lie

    @property
    def config_name(self) -> str:
        """Returns the name of the builder config that holds this content."""
        return self.fingerprint[:32]


def scan(source: Source, progress: Progress, bit_depth: int = 0) -> Content:
    records, digests, bit_depth, notes = checking.scanned(source.records, "data.source", progress, bit_depth)
    source = dataclasses.replace(
        source, records=list(records), bit_depth=bit_depth, warnings=[*source.warnings, *notes]
    )
    fingerprint = hashlib.sha256(json.dumps([source.classes, source.attributes]).encode())
    for record, digest in zip(source.records, digests, strict=True):  # As `json.dumps` writes a list, but faster.
        row = f'[{quoted(record.id)}, {record.label}, {record.attribute}, "{record.split}", "{digest}"]'
        fingerprint.update(row.encode())
    return Content(source, digests, fingerprint.hexdigest())


def data_dir() -> Path:
    return files.cache_folder("datasets")


def builder_name(dataset: str) -> str:
    """Returns TFDS's name for a `data.name`."""
    return f"vitspur_{dataset.partition(':')[0]}"
