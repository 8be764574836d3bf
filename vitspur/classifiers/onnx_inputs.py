"""An ONNX file declares the form of its input, and Ultralytics's say how to prepare an image too."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur.classifiers import preprocessing
from vitspur.classifiers.preprocessing import InputForm, Layout, Preprocessing
from vitspur.data.formats.framing import Framing
from vitspur.errors import InputError, first_few
from vitspur.models.zoo import Normalisation

FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
# Not int8: such an input is quantised, by a scale that the file does not give.
TYPES = FLOATS | {"tensor(uint8)": np.uint8, "tensor(int32)": np.int32, "tensor(int64)": np.int64}


def form_of(path: Path, inputs: Sequence[Any], size: tuple[int, int]) -> InputForm:
    """Where the file leaves both the channels and the size open, it is NCHW in colour, as ONNX's convolutions are."""
    shapes: dict[tuple[Layout, int], tuple[int, ...]] = {
        ("NCHW", 3): (3, *size),
        ("NHWC", 3): (*size, 3),
        ("NCHW", 1): (1, *size),
        ("NHWC", 1): (*size, 1),
        ("NHW", 1): size,
    }
    if len(inputs) == 1 and inputs[0].type in TYPES:
        sides = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape[1:]]
        for (layout, channels), shape in shapes.items():
            if len(sides) == len(shape) and all(side in (None, own) for side, own in zip(sides, shape, strict=True)):
                return InputForm(channels, layout, is_integer=inputs[0].type not in FLOATS)
    described = first_few([f"{tensor.name}, a {tensor.type} of shape {tensor.shape}" for tensor in inputs])
    raise InputError(
        f"{path} takes {described}. vitspur gives it one input: images of {size[0]} x {size[1]} px, NCHW or NHWC, "
        "with 1 or 3 channels, as floats, uint8, int32 or int64. Check --resize and --crop, or run it in a "
        "function: --model=file.py:name."
    )


def of_ultralytics(path: Path, metadata: Mapping[str, str]) -> Preprocessing | None:
    """Returns what that library's `classify_transforms` does, if the file is one of its exports."""
    if not metadata.keys() >= {"task", "imgsz"}:
        return None
    if metadata["task"] != "classify":
        raise InputError(f"{path} is for the task {metadata['task'][:20]!r}, and vitspur audits classifiers.")
    sides = [int(side) for side in re.findall(r"\d{1,6}", metadata["imgsz"])] or [0]
    size = sides[0], sides[-1]
    framing = Framing(size[0] if size[0] == size[1] else size, size, Image.Resampling.BILINEAR, rounds_offset=True)
    return preprocessing.checked(framing, Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0)), path)
