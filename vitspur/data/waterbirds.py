"""Waterbirds (Sagawa et al. 2020): birds pasted on land and water scenes."""

import dataclasses
from pathlib import Path

from vitspur.data import folders, tables
from vitspur.data.records import SPLITS, Record, Source

URL = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
CLASSES = ("landbird", "waterbird")
PLACES = ("land", "water")
SPLIT_NAMES = (("train", "training"), ("val", "valid", "validation"), ("test",))
# There is no published checksum, and the generator is unseeded: copies made with it again differ in these counts.
OFFICIAL_COUNTS = {
    "train": [[3498, 184], [56, 1057]],
    "val": [[467, 466], [133, 133]],
    "test": [[2255, 2255], [642, 642]],
}


def read(source: str) -> Source:
    metadata = Path(source).expanduser()
    if not (metadata.suffix.lower() == ".csv" and metadata.is_file()):
        metadata = folders.find(folders.as_folder(source or URL), ["metadata.csv"])
    variant = Source(
        _read_records(metadata),
        CLASSES,
        PLACES,
        attribute_name="background",
        official=False,
        description="a variant of Waterbirds: its group counts are not the official ones",
    )
    if all(variant.group_counts(split).tolist() == OFFICIAL_COUNTS[split] for split in SPLITS):
        return dataclasses.replace(variant, official=True, description="the official Waterbirds, by its group counts")
    return variant


def _read_records(metadata: Path) -> list[Record]:
    records = []
    lines: dict[Path, int] = {}
    for row in tables.read_rows(metadata, ("img_filename", "y", "split", "place")):
        name = row.cells["img_filename"]
        if not name:
            raise row.error("img_filename is empty. Fill it in or remove the row.")
        image = metadata.parent / name.replace("\\", "/")
        if lines.setdefault(image, row.line) != row.line:
            raise row.error(f"{name} is on line {lines[image]} too. List each image once.")
        label = row.code("y", [[word] for word in CLASSES])
        place = row.code("place", [[word] for word in PLACES])
        records.append(Record(name, image, label, place, SPLITS[row.code("split", SPLIT_NAMES)]))
    return records
