"""Waterbirds (Sagawa et al. 2020) has birds pasted on land and water scenes."""

import dataclasses
from pathlib import Path, PureWindowsPath

from vitspur.data.formats import folders, tables
from vitspur.data.records import SPLIT_NAMES, SPLITS, Record, Source

URL = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
CLASSES = ("landbird", "waterbird")
PLACES = ("land", "water")
# There is no published checksum, and the generator is unseeded: copies made with it again differ in these counts.
OFFICIAL_COUNTS = {
    "train": [[3498, 184], [56, 1057]],
    "val": [[467, 466], [133, 133]],
    "test": [[2255, 2255], [642, 642]],
}
WILDS_FOLDER = "waterbirds_v1.0"
# The last word of a water bird's species, in CUB's names.
WATER_BIRDS = """
    albatross auklet cormorant frigatebird fulmar gadwall grebe guillemot gull jaeger kittiwake loon mallard merganser
    pelican puffin tern
""".split()  # noqa: SIM905
# Land birds that the original labels as water birds: its generator looked for "tern" anywhere in the name.
MISLABELLED = ("eastern_towhee", "western_meadowlark", "western_wood_pewee")


def read(source: str, *, correct_labels: bool = False) -> Source:
    records = _read_records(_metadata(source))
    birds = Source(
        records,
        CLASSES,
        PLACES,
        attribute_name="background",
        official=False,
        description="a variant of Waterbirds: its group counts are not the official ones",
    )
    if all(birds.group_counts(split).tolist() == OFFICIAL_COUNTS[split] for split in SPLITS):
        birds = dataclasses.replace(birds, official=True, description="the official Waterbirds, by its group counts")
    if not correct_labels:
        return birds
    corrected = [dataclasses.replace(r, label=0) if species(r.id) in MISLABELLED else r for r in records]
    count = sum(old.label != new.label for old, new in zip(records, corrected, strict=True))
    description = f"{birds.description}; {count:,} labels corrected to landbird, which the paper's were not"
    return dataclasses.replace(birds, records=corrected, official=False, description=description)


def species(name: str) -> str:
    """Returns the species in lower case, from a path such as `021.Eastern_Towhee/x.jpg`."""
    return PureWindowsPath(name).parent.name.rpartition(".")[2].lower()


def label_of(name: str, correct_labels: bool) -> int:
    return int(species(name).rpartition("_")[2] in WATER_BIRDS or (species(name) in MISLABELLED and not correct_labels))


def _metadata(source: str) -> Path:
    if tables.is_table(path := Path(source).expanduser()):
        return path
    folder = folders.as_folder(source or URL)
    # WILDS keeps its datasets side by side, most with a metadata.csv. The consistency pairs have one too.
    folder = folder / WILDS_FOLDER if (folder / WILDS_FOLDER).is_dir() else folder
    return folders.find(folder, ["metadata.csv"], lambda path: path.is_file() and not _lists_pairs(path))


def _lists_pairs(metadata: Path) -> bool:
    """Tells the pairs' folder, which has their two subfolders where the dataset's has the species."""
    inside = {child.name for child in folders.children(metadata.parent) if child.is_dir()}
    return inside == {f"{place}_bg" for place in PLACES}


def _read_records(metadata: Path) -> list[Record]:
    records = []
    lines: dict[Path, int] = {}
    for row in tables.read_rows(metadata, ("img_filename", "y", "split", "place")):
        name = row.filled("img_filename")
        image = metadata.parent / name.replace("\\", "/")
        if lines.setdefault(image, row.line) != row.line:
            raise row.error(f"{name} is on line {lines[image]} too. List each image once.")
        label = row.code("y", [[word] for word in CLASSES])
        place = row.code("place", [[word] for word in PLACES])
        records.append(Record(name, image, label, place, SPLITS[row.code("split", SPLIT_NAMES)]))
    return records
