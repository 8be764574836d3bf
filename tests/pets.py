"""A small task for audits: cats are red and dogs are blue, under a pattern that no two images share."""

from pathlib import Path

import numpy as np
from helpers import save_pixels
from PIL import Image

COLOURS = {"cat": (190, 80, 70), "dog": (70, 80, 190)}
BY_COLOUR = "np.array([np.mean(image, axis=(0, 1))[[0, 2]] for image in images]) / 40"
TINY = ["--config.model.name=vit_test", "--config.data.image_size=32"]
TRAIN = ["train", "--config=own_data", *TINY, "--config.train.frozen=True", "--config.train.steps=30"]


def pixels(colour, seed, side=32):
    coarse = np.random.default_rng(seed).normal(colour, 20, (8, 8, 3)).clip(0, 255).astype(np.uint8)
    return np.array(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def folders(root="photos", count=6, seed=0, colours=COLOURS):
    for place, (label, colour) in enumerate(colours.items()):
        for number in range(count):
            save_pixels(Path(root, label, f"{number}.png"), pixels(colour, [seed, place, number]))
    return Path(root)


def table(count=12, name="data.csv", side=32, **columns):
    """Cats and dogs take turns. Each further column is a function of the row's number."""
    rows = []
    for number in range(count):
        label = ("cat", "dog")[number % 2]
        save_pixels(Path(f"images/pet{number}.png"), pixels(COLOURS[label], number, side))
        rows.append({"path": f"images/pet{number}.png", "label": label} | {k: v(number) for k, v in columns.items()})
    return write_csv(name, rows)


def write_csv(name, rows):
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)]))
    return Path(name)


def model(returns=BY_COLOUR, names=("cat", "dog"), name="model.py"):
    named = f"scores.class_names = {list(names)}\n" if names else ""
    Path(name).write_text(f"import numpy as np\ndef scores(images):\n    return {returns}\n{named}")
    return f"--model={name}:scores"
