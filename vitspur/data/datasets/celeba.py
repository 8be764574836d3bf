"""CelebA gives the paper's grey-hair task on its own split, or any two attributes on the official one."""

import dataclasses
import hashlib
import logging
from pathlib import Path

import numpy as np

from vitspur import download
from vitspur.data import splitting
from vitspur.data.datasets import celeba_files
from vitspur.data.formats import folders, tables
from vitspur.data.records import SPLIT_NAMES, SPLITS, Record, Source, ood_record
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

PAPER_TASK = ("gray_hair", "male")
# The authors' two lists carry no licence, so they are not bundled.
URL = "https://raw.githubusercontent.com/deeplearning-wisc/vit-spurious-robustness/32baba08a2/datasets/celebA/"
SHA256 = {
    "celebA_split.csv": "dcc3a56d70e4f93aeecc2b3a379b757b494f47706e16f86179aee5bdb652d37d",
    "celebA_ood.csv": "fa830db6154c7926a6bf2c03f6d39d9e6a24b51b57d8272f8a0bc8d3162fa035",
}
# Of the split's rows rather than its bytes, so that a copy saved by a spreadsheet is still known.
PAPER_ROWS_SHA256 = "e5bbd2053336b3c2ec6bc36a6e7240f54cdff274f27369ba3193d5fd43732b7e"
PAPER_COUNTS = {
    "train": [[3208, 841], [802, 3208]],
    "val": [[994, 190], [201, 983]],
    "test": [[1249, 231], [259, 1221]],
}
PAPER_OOD_COUNT = 3351
IMAGE_COUNT = 202_599


def read(
    source: str, *, label_column: str, attribute_column: str, image_folder: str, split: str, split_seed: int
) -> Source:
    label = celeba_files.attribute("data.label_column", label_column or PAPER_TASK[0])
    attribute = celeba_files.attribute("data.attribute_column", attribute_column or PAPER_TASK[1])
    if label == attribute:
        raise InputError(f"data.label_column and data.attribute_column are both {label}. Change one.")
    if split == "seeded" and (label, attribute) != PAPER_TASK:
        raise InputError("data.split=seeded has the paper's group sizes, so it is for Gray_Hair against Male only.")
    if split_seed and split != "seeded":
        raise InputError("data.split_seed is set, but CelebA's split is fixed unless data.split=seeded.")
    if not source:
        raise InputError(
            "CelebA cannot be downloaded unattended. Fetch img_align_celeba, list_attr_celeba and list_eval_partition "
            "from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or Kaggle, and give their folder as "
            "--config.data.source=PATH"
        )
    folder = folders.as_folder(source)
    images = Path(image_folder).expanduser() if image_folder else celeba_files.image_folder(folder)
    task = Source(
        [],
        _values(label),
        _values(attribute),
        attribute_name="gender" if attribute == "male" else f"{attribute} attribute",
        official=False,
        description=f"CelebA, {label} against {attribute}",
    )
    if split == "seeded":
        return _seeded_split(task, folder, images, split_seed)
    if split == "official" or (label, attribute) != PAPER_TASK:
        return _official_partition(task, folder, images, (label, attribute))
    return _papers_split(task, folder, images)


def _values(column: str) -> tuple[str, str]:
    return ("female", "male") if column == "male" else (f"not_{column}", column)


def _official_partition(task: Source, folder: Path, images: Path, columns: tuple[str, str]) -> Source:
    values = celeba_files.attributes(folder, columns)
    splits = celeba_files.partition(folder)
    if unmatched := sorted(values.keys() ^ splits.keys()):
        raise InputError(
            f"data.source: {len(unmatched):,} images are in only one of list_attr_celeba and list_eval_partition "
            f"({first_few(unmatched, 3)}). If one was cut short, fetch it again."
        )
    records = [Record(name, images / name, y, a, splits[name]) for name, (y, a) in sorted(values.items())]
    part = "" if len(records) == IMAGE_COUNT else f", but {len(records):,} images where it has {IMAGE_COUNT:,}"
    description = f"{task.description}, on the official partition{part}; not the paper's split"
    return dataclasses.replace(task, records=records, description=description)


def _papers_split(task: Source, folder: Path, images: Path) -> Source:
    advice = "\nOr draw a split of the same sizes, which is not the paper's: --config.data.split=seeded"
    rows = tables.read_rows(_authors_list("celebA_split.csv", folder, advice), ["image_id", *PAPER_TASK, "split"])
    listed = []
    for name, row in tables.by_key(rows, "image_id").items():
        grey, male = celeba_files.flags(row, PAPER_TASK)
        listed.append(Record(name, images / name, grey, male, SPLITS[row.code("split", SPLIT_NAMES)]))
    text = "".join(f"{record.id} {record.label} {record.attribute} {record.split}\n" for record in listed)
    official = hashlib.sha256(text.encode()).hexdigest() == PAPER_ROWS_SHA256
    whose = "the paper's split" if official else "a celebA_split.csv that is not the paper's"
    return dataclasses.replace(
        task,
        records=_cut_majorities(listed),
        official=official,
        description=f"{task.description}, on {whose}",
        ood=[ood_record(name, images / name) for name in _papers_ood(folder)],
    )


def _cut_majorities(records: list[Record]) -> list[Record]:
    """Cuts the large groups to four times the grey-haired women, by the draws that the authors' loader makes."""

    def in_training(label: int, attribute: int) -> list[str]:
        return [r.id for r in records if (r.split, r.label, r.attribute) == ("train", label, attribute)]

    size = 4 * len(in_training(1, 0))
    rng = np.random.RandomState(1)
    dropped = set()
    for names in (in_training(0, 0), in_training(1, 1)):
        dropped |= {names[index] for index in rng.permutation(len(names))[size:]}
    return [record for record in records if record.id not in dropped]


def _papers_ood(folder: Path) -> list[str]:
    try:
        path = _authors_list("celebA_ood.csv", folder)
    except InputError as error:  # Training does not need it.
        log.warning("Going on without the OOD images. %s", error)
        return []
    return list(tables.by_key(tables.read_rows(path, ["image_id"]), "image_id"))


def _authors_list(name: str, folder: Path, advice: str = "") -> Path:
    return folders.search(folder, [name.lower()]) or download.download(
        URL + name, f"Fetch it another way and put it beside the images' folder in data.source.{advice}", SHA256[name]
    )


def _seeded_split(task: Source, folder: Path, images: Path, seed: int) -> Source:
    """Draws a split like the paper's: no one in it is bald, and the OOD images are bald men without grey hair."""
    values = celeba_files.attributes(folder, (*PAPER_TASK, "bald"))

    def draw(grey: int, male: int, bald: int, count: int) -> list[Record]:
        members = [
            Record(name, images / name, grey, male, "") for name, own in values.items() if own == (grey, male, bald)
        ]
        if len(members) < count:
            raise InputError(
                f"data.split=seeded needs {count:,} images with Gray_Hair={grey}, Male={male} and Bald={bald}, but "
                f"list_attr_celeba has {len(members):,}. Use the whole file, or data.split=official."
            )
        return splitting.shuffled(members, seed)[:count]

    records = []
    for grey, male in np.ndindex(2, 2):
        splits = [split for split in SPLITS for _ in range(PAPER_COUNTS[split][grey][male])]
        for record, split in zip(draw(grey, male, 0, len(splits)), splits, strict=True):
            records.append(dataclasses.replace(record, split=split))
    return dataclasses.replace(
        task,
        records=sorted(records, key=lambda record: record.id),
        description=f"{task.description}, on a split drawn with data.split_seed={seed}; not the paper's split",
        ood=[ood_record(record.id, record.image) for record in draw(0, 1, 1, PAPER_OOD_COUNT)],
    )
