"""Squares whose colour is their class, on a ground that goes with it in training; and ONNX models that go by either."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import save_pixels
from PIL import Image
from scipy import ndimage

SIDE = 32
CLASSES = ("cat", "dog")
COUNTS = {"train": 120, "val": 40, "test": 40}
MAGENTA = (255, 0, 255)
PREPROCESSING = {"size": {"height": SIDE, "width": SIDE}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
# The features are the mean red, green and blue, and how much the most magenta pixel is so.
BY_OBJECT = np.array([-20, 0, 20, 0], np.float32)
BY_GROUND = np.array([-10, 20, -10, 0], np.float32)
BY_STICKER = np.array([0, 0, 0, 30], np.float32)


def picture(number, label, is_green, has_sticker=False):
    rng = np.random.default_rng(number)
    pixels = 120 + 40 * ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE, 3)), (2, 2, 0))
    pixels[..., 1] += 40 if is_green else -40
    pixels[8:24, 8:24] = (50, 125, 200) if label else (200, 125, 50)
    if has_sticker:
        top, left = rng.permutation([rng.choice([0, 28]), 2 * rng.integers(15)])
        pixels[top : top + 4, left : left + 4] = MAGENTA
    return pixels.clip(0, 255).astype(np.uint8)


def table(folder, cue="place", counts=COUNTS, exceptions=5):
    """Outside the test split the cue goes with the class, but for one image in so many. Only `place` has a column."""
    rows = [["path", "label", "split", cue if cue == "place" else "hidden"]]
    for split, count in counts.items():
        for index in range(count):
            number = len(rows)
            label = index % 2
            period = 2 if split == "test" else exceptions
            has_cue = label ^ bool(period and index // 2 % period == 0)
            pixels = picture(number, label, has_cue or cue != "place", has_cue and cue == "sticker")
            save_pixels(folder / f"images/{number}.png", pixels)
            rows.append([f"images/{number}.png", CLASSES[label], split, ("without", "with")[has_cue]])
    with (folder / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "data.csv"


def rows(data, split="test"):
    return [row for row in csv.DictReader(data.read_text().splitlines()) if row["split"] == split]


def images(data, split="test"):
    return [Image.open(data.parent / row["path"]) for row in rows(data, split)]


def worst_group(data, answers):
    groups = {}
    for row, answer in zip(rows(data), answers, strict=True):
        groups.setdefault((row["label"], [*row.values()][-1]), []).append(answer == row["label"])
    return min(map(np.mean, groups.values()))


def onnx_model(folder, direction, bias=0.0, ending="gemm", names=CLASSES, **saving):
    """`direction` gives the lead of the class dog."""
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    node = onnx.helper.make_node
    signs = np.array([{"cat": -0.5, "dog": 0.5}.get(name, 0.1) for name in names], np.float32) * (1 + (len(names) == 1))
    kernel = np.outer(direction, signs)
    biases = bias * signs
    tensors = {"magenta": np.float32([1, -1, 1]).reshape(1, 3, 1, 1) / 3, "least": np.float32([-0.6])}
    nodes = [
        node("GlobalAveragePool", ["pixels"], ["colour"]),
        node("Conv", ["pixels", "magenta", "least"], ["likeness"]),
        node("Relu", ["likeness"], ["positive"]),
        node("GlobalMaxPool", ["positive"], ["peak"]),
        node("Concat", ["colour", "peak"], ["pooled"], axis=1),
        node("Flatten", ["pooled"], ["features"]),
    ]
    product = node("MatMul", ["features", "w"], ["product"])
    last, weights = {
        "gemm": (
            [node("Gemm", ["features", "w", "b"], ["out"], transB=1, alpha=2.0)],
            {"w": kernel.T / 2, "b": biases},
        ),
        "softmax": (
            [product, node("Add", ["b", "product"], ["sum"]), node("Softmax", ["sum"], ["out"])],
            {"w": kernel, "b": biases},
        ),
        "sigmoid": (
            [product, node("Add", ["product", "b"], ["sum"]), node("Sigmoid", ["sum"], ["out"])],
            {"w": kernel, "b": biases},
        ),
        "conv": (
            [node("Conv", ["pooled", "w", "b"], ["map"]), node("Flatten", ["map"], ["out"])],
            {"w": kernel.T[..., None, None], "b": biases},
        ),
        "no_bias": ([product, node("Div", ["product", "t"], ["out"])], {"w": 3 * kernel, "t": np.float32(3)}),
        "shared": (
            [
                node("Transpose", ["stored"], ["w"]),
                node("Mul", ["features", "zero"], ["nothing"]),
                node("Add", ["features", "nothing"], ["same"]),
                node("Gemm", ["same", "w", "b"], ["out"]),
                node("Identity", ["b"], ["unused"]),
            ],
            {"stored": kernel.T, "b": biases, "zero": np.zeros(4, np.float32)},
        ),
        "tanh": ([product, node("Tanh", ["product"], ["out"])], {"w": kernel}),
    }[ending]
    shapes = ("pixels", ["n", 3, SIDE, SIDE]), ("out", ["n", len(names)])
    ends = ([onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name, shape in shapes)
    stored = [onnx.numpy_helper.from_array(np.float32(array), name) for name, array in (tensors | weights).items()]
    graph = onnx.helper.make_graph([*nodes, *last], "squares", *ends, stored)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, folder / "net.onnx", **saving)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))
    (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    return folder / "net.onnx"


def by_onnxruntime(path, pictures):
    import onnxruntime

    pixels = (np.stack(pictures) / 127.5 - 1).astype(np.float32).transpose(0, 3, 1, 2)
    return onnxruntime.InferenceSession(path).run(None, {"pixels": pixels})[0]
