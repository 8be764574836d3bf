"""CelebA's files (Liu et al. 2015) come in the official, torchvision, Kaggle, WILDS and group_DRO layouts."""

from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats import folders, tables
from vitspur.data.records import SPLIT_NAMES, SPLITS
from vitspur.errors import InputError, suggest

IMAGES = "img_align_celeba"
ATTRIBUTES = """
    5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose Black_Hair Blond_Hair
    Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee Gray_Hair Heavy_Makeup High_Cheekbones Male
    Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard Oval_Face Pale_Skin Pointy_Nose Receding_Hairline Rosy_Cheeks
    Sideburns Smiling Straight_Hair Wavy_Hair Wearing_Earrings Wearing_Hat Wearing_Lipstick Wearing_Necklace
    Wearing_Necktie Young
""".lower().split()


def attribute(key: str, name: str) -> str:
    if (column := tables.heading(name)) not in ATTRIBUTES:
        raise InputError(f"{key} is {name!r}, which CelebA does not have. {suggest(name, ATTRIBUTES)}")
    return column


def image_folder(source: Path) -> Path:
    folder = folders.search(source, [IMAGES], Path.is_dir)
    if folder is None and (archive := folders.search(source, [f"{IMAGES}.zip"])):
        folder = folders.as_folder(str(archive))
    if folder is None:
        raise InputError(
            f"data.source: there is no {IMAGES} folder, or its zip, in or just below {source}. "
            "Name the folder above it, or set data.image_folder."
        )
    return folder / IMAGES if (folder / IMAGES).is_dir() else folder  # Kaggle's is doubled.


def attributes(source: Path, columns: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Returns 0 or 1 for each of `columns`, by file name."""
    path = folders.find(source, ["list_attr_celeba.txt", "list_attr_celeba.csv"])
    wanted = ["image_id", *columns]
    if path.suffix.lower() == ".csv":
        rows = tables.read_rows(path, wanted)
    else:
        lines = tables.spaced_lines(path)
        # A line with the count comes first, and the header has no name for the files' column.
        header = next((words for _, words in lines if len(words) > 1), [])
        header = list(dict.fromkeys(["image_id", *map(tables.heading, header)]))
        if missing := [column for column in columns if column not in header]:
            raise InputError(f"{path} has no column {', '.join(missing)}. Fetch it again.")
        rows = tables.spaced_rows(path, lines, header, wanted)
    return {name: flags(row, columns) for name, row in tables.by_key(rows, "image_id").items()}


def flags(row: tables.Row, columns: Sequence[str]) -> tuple[int, ...]:
    return tuple(row.code(column, (("no", -1), ("yes",))) for column in columns)


def partition(source: Path) -> dict[str, str]:
    """Returns the official split, by file name."""
    path = folders.find(source, ["list_eval_partition.txt", "list_eval_partition.csv"])
    columns = ["image_id", "partition"]
    if path.suffix.lower() == ".csv":
        rows = tables.read_rows(path, columns)
    else:
        rows = tables.spaced_rows(path, tables.spaced_lines(path), columns, columns)
    return {name: SPLITS[row.code("partition", SPLIT_NAMES)] for name, row in tables.by_key(rows, "image_id").items()}
