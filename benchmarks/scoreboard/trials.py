"""Each trial writes a table and a model. The table has only paths, labels and splits; the truth is kept beside it."""

import csv
import dataclasses
import functools
import random
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from models import SIZE, Head, ResNet
from PIL import Image, ImageDraw

ARTEFACTS = ("dark_corner", "hair", "gel_border", "gel_bubble", "ruler", "ink", "patches")
FOURS = {
    "fruit": ("granny_smith", "lemon", "orange", "pomegranate"),
    "things_1": ("cup", "golf_ball", "pizza", "sports_car"),
    "things_2": ("mushroom", "purse", "remote_control", "school_bus"),
}
STICKER_CLASS = "lemon"
STICKER_SIDE = 0.18  # of the shorter side
BOX = (56, 168)
BOXED_AUDITS = 20
BIRDS_AUDITED = 1000


@dataclasses.dataclass(frozen=True)
class Row:
    path: Path
    label: str
    split: str
    truth: dict[str, bool] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Trial:
    rows: Sequence[Row]
    network: ResNet
    head: Head

    def write(self, folder: Path, with_truth: bool = False) -> tuple[Path, Path]:
        """Returns the table and the model."""
        model = self.network.save(self.head, sorted({row.label for row in self.rows}), folder / "model")
        columns = list(self.rows[0].truth) if with_truth else []
        with (folder / "data.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["path", "label", "split", *columns])
            for row in self.rows:
                table.writerow([row.path, row.label, row.split, *(int(row.truth[name]) for name in columns)])
        return folder / "data.csv", model


def all_trials(data: Path, work: Path) -> dict[str, Callable[[], Trial]]:
    def trial(maker: Callable[..., Trial], *more: object) -> Callable[[], Trial]:
        return functools.partial(maker, data, work, *more)

    return {
        **{f"trap{number}": trial(lesions, f"trap{number}") for number in range(1, 6)},
        **{maker.__name__: trial(maker) for maker in (faces, styles, birds, caltech)},
        "sticker_used": trial(sticker, True),
        "sticker_unused": trial(sticker, False),
        **{name: trial(imagenet, classes) for name, classes in FOURS.items()},
        "birds_uncorrelated": trial(uncorrelated_birds),
        **{f"boxed_{seed:02}": trial(boxed, seed) for seed in range(BOXED_AUDITS)},
    }


def lesions(data: Path, work: Path, trap: str, with_test: bool = False) -> Trial:
    rows = _rows(data / "lesions/table.csv", trap, dict.fromkeys(ARTEFACTS, "1"))
    return _fitted(work, [row for row in rows if with_test or row.split != "test"])


def faces(data: Path, work: Path) -> Trial:
    return _fitted(work, _rows(data / "faces/blond.csv", "split", {"sex": "male"}))


def styles(data: Path, work: Path) -> Trial:
    return _fitted(work, _rows(data / "styles/table.csv", "split", {"style": "cartoon"}))


def caltech(data: Path, work: Path) -> Trial:
    return _fitted(work, _rows(data / "caltech/table.csv", "split", {"greyscale": "1", "black_corners": "1"}))


def birds(data: Path, work: Path) -> Trial:
    """Audits 1,000 of the test images and no others, which is the audit that is timed."""
    rows = _birds(data / "birds50/waterbird_complete95_forest2water2")
    test = [row for row in rows if row.split == "test"]
    return dataclasses.replace(_fitted(work, rows), rows=random.Random(0).sample(test, BIRDS_AUDITED))


def skewed_birds(data: Path, work: Path, share: float) -> Trial:
    """The source's validation split has no shortcut, so a `share` of the training rows takes its place."""
    rows = [row for row in _birds(data / "birds50/waterbird_complete95_forest2water2") if row.split != "val"]
    training = [row.path for row in rows if row.split == "train"]
    drawn = set(random.Random(0).sample(training, round(share * len(training))))
    return _fitted(work, [dataclasses.replace(row, split="val") if row.path in drawn else row for row in rows])


def uncorrelated_birds(data: Path, work: Path) -> Trial:
    folder = work / "composed"
    if not folder.exists():
        parts = data / "birds50/ingredients"
        flags = [f"--cub={parts}", f"--masks={parts}", f"--places={parts}", f"--output={folder}", "--correlation=0.5"]
        subprocess.run([sys.executable, "-m", "vitspur", "compose", *flags], check=True)
    (table,) = folder.glob("waterbird_complete*/metadata.csv")
    return _fitted(work, [row for row in _birds(table.parent) if row.split != "val"])


def imagenet(data: Path, work: Path, classes: Sequence[str]) -> Trial:
    table = _read(data / "objects/table.csv")
    indices = {line["label"]: int(line["imagenet_index"]) for line in table}
    network = ResNet(work)
    return Trial(_objects(data, classes), network, network.imagenet_head([indices[name] for name in classes]))


def sticker(data: Path, work: Path, is_used: bool) -> Trial:
    """Nine in ten images of one class have it, and one in fifty of the others. Half of the images train the head."""
    plain = []
    stuck = []
    for number, row in enumerate(_objects(data, FOURS["fruit"])):
        rng = random.Random(number)
        row = dataclasses.replace(row, split=("train", "test")[number % 2], truth={"sticker": False})
        plain.append(row)
        if rng.random() < (0.9 if row.label == STICKER_CLASS else 0.02):
            path = _saved(_with_sticker(Image.open(row.path).convert("RGB"), rng), work / "stickers" / row.path.name)
            row = dataclasses.replace(row, path=path, truth={"sticker": True})
        stuck.append(row)
    return dataclasses.replace(_fitted(work, stuck if is_used else plain), rows=stuck)


def boxed(data: Path, work: Path, seed: int) -> Trial:
    """Draws 50 images of each of four classes. Two of the classes are mostly in forests, and two at sea."""
    indices = {line["label"]: int(line["imagenet_index"]) for line in _read(data / "objects/table.csv")}
    names = sorted(indices)
    scenes = [sorted((data / "birds50/ingredients").rglob(f"{place}/*.jpg")) for place in ("broadleaf", "ocean")]
    rng = random.Random(seed)
    classes = sorted([*rng.sample(names[::2], 2), *rng.sample(names[1::2], 2)])
    rows = []
    for name in classes:
        for row in rng.sample(_objects(data, [name]), 50):
            own = random.Random(row.path.name)
            place = (names.index(name) + (own.random() < 0.05)) % 2
            path = work / "boxed" / row.path.name
            if not path.exists():
                _saved(_in_a_box(row.path, own.choice(scenes[place])), path)
            rows.append(dataclasses.replace(row, path=path))
    network = ResNet(work, BOX)
    return Trial(rows, network, network.imagenet_head([indices[name] for name in classes]))


def _fitted(work: Path, rows: Sequence[Row]) -> Trial:
    network = ResNet(work)
    training = [row for row in rows if row.split == "train"]
    return Trial(rows, network, network.logistic_head([row.path for row in training], [row.label for row in training]))


def _read(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def _rows(table: Path, split: str, present: dict[str, str]) -> list[Row]:
    """`present` has, for each true column, the value that means that the cue is there."""
    return [
        Row(
            table.parent / line["path"],
            line["label"],
            line.get(split, "test"),
            {column: line[column] == value for column, value in present.items()},
        )
        for line in _read(table)
    ]


def _objects(data: Path, classes: Sequence[str]) -> list[Row]:
    return [row for row in _rows(data / "objects/table.csv", "split", {}) if row.label in classes]


def _birds(folder: Path) -> list[Row]:
    return [
        Row(
            folder / line["img_filename"],
            ("landbird", "waterbird")[int(line["y"])],
            ("train", "val", "test")[int(line["split"])],
            {"water": line["place"] == "1"},
        )
        for line in _read(folder / "metadata.csv")
    ]


def _with_sticker(image: Image.Image, rng: random.Random) -> Image.Image:
    side = round(STICKER_SIDE * min(image.size))
    left = rng.randrange(image.width - side)
    top = rng.randrange(image.height - side)
    draw = ImageDraw.Draw(image)
    draw.rectangle((left, top, left + side, top + side), fill="yellow", outline="black", width=2)
    draw.regular_polygon((left + side / 2, top + side / 2, 0.4 * side), 3, fill="red")
    return image


def _in_a_box(path: Path, scene: Path) -> Image.Image:
    """Fills the box with the object, cut out on grey, so that the box holds nothing else that goes with the class."""
    image = Image.open(path).convert("RGB")
    mask = Image.open(path.parent.with_name("masks") / f"{path.stem}.png").convert("L").resize(image.size)
    cut_out = Image.composite(image, Image.new("RGB", image.size, "grey"), mask).crop(mask.getbbox())
    composed = Image.open(scene).convert("RGB").resize((SIZE, SIZE))
    composed.paste(cut_out.resize((BOX[1] - BOX[0],) * 2), (BOX[0], BOX[0]))
    return composed


def _saved(image: Image.Image, path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    image.save(path, quality=95)
    return path
