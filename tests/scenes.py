"""The generated images of which release 8a43239 made its stored runs, audit, study and export. Never change them."""

import numpy as np
from PIL import Image

SIDE = 32
OBJECT = np.s_[10:22, 10:22]
TRAINING = 120
TEST = 60
BY_PLACE = """import numpy as np

def scores(images):
    return [np.asarray(image, float)[:4, :, 1:].mean(axis=(0, 1)) / 10 for image in images]

scores.class_names = ["a", "b"]
"""


def write(folder):
    """Writes squares whose upper or lower half is light, by class. In training, the ground's colour goes with it."""
    rng = np.random.RandomState(0)
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[OBJECT] = 255
    lines = ["path,label,place,split"]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(TRAINING + TEST):
        label = number % 2
        place = label if number < TRAINING else number // 2 % 2
        pixels = rng.randint(60, 120, (4, 4, 3)).repeat(8, axis=0).repeat(8, axis=1)
        pixels[..., 1 + place] += 100
        pixels[OBJECT] = np.repeat([20, 230] if label else [230, 20], 6)[:, None, None]
        # BMP, whose bytes no version of a library changes.
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{number}.bmp")
        Image.fromarray(mask).save(folder / f"masks/{number}.bmp")
        split = "train" if number < TRAINING else "test"
        lines.append(f"images/{number}.bmp,{'ab'[label]},{('green', 'blue')[place]},{split}")
    (folder / "scenes.csv").write_text("\n".join(lines) + "\n")
    (folder / "by_place.py").write_text(BY_PLACE)
