"""An ONNX file runs through onnxruntime, with the configs beside it or with flags."""

from pathlib import Path
from typing import Any

import numpy as np

from vitspur import files
from vitspur.classifiers import base, preprocessing
from vitspur.classifiers.base import Classifier
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError, first_few, first_line

TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


def read(path: Path, given: Preprocessing | None) -> Classifier:
    if not path.is_file():
        raise InputError(f"--model: there is no file {path}.")
    # The hub keeps such files in a folder of their own, below the configs.
    above = path.absolute().parent.name == "onnx" and not any(
        path.with_name(one).exists() for one in ("config.json", preprocessing.FILE)
    )
    folder = path.absolute().parents[above]
    config = files.read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    steps = given or preprocessing.stated(folder, config)
    runtime = base.optional("onnxruntime", "onnx", f"{path.name} needs onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # It would print what it also raises.
    try:
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no class.
        raise InputError(f"Cannot read {path} as ONNX: {first_line(error)}") from None
    pixels, logits = _input(path, session.get_inputs(), steps), _output(path, session.get_outputs())
    fixed = pixels.shape[0] if isinstance(pixels.shape[0], int) and pixels.shape[0] > 0 else 0

    def scores(images: list[np.ndarray]) -> np.ndarray:
        size = fixed or len(images)
        padded = np.stack(images + images[:1] * (-len(images) % size)).astype(TYPES[pixels.type], copy=False)
        parts = [session.run([logits.name], {pixels.name: part})[0] for part in np.split(padded, len(padded) // size)]
        return np.concatenate(parts)[: len(images)]

    listed = config.get("id2label") or config.get("label_names") or ()
    count = logits.shape[-1] if logits.shape and isinstance(logits.shape[-1], int) else len(listed)
    if count == 1:
        raise InputError(f"{path} gives one score an image. It must give one for each class.")
    names = base.stated_names(config, count, folder / "config.json") if count else None
    return Classifier(path.name, f"run by onnxruntime {runtime.__version__}", names, steps, scores, preprocessing=steps)


def _input(path: Path, inputs: list[Any], steps: Preprocessing) -> Any:
    wanted = (3, *(steps.framing.size or ()))
    if len(inputs) == 1 and inputs[0].type in TYPES and len(inputs[0].shape) == 4:
        sides = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape[1:]]
        if all(side in (None, expected) for side, expected in zip(sides, wanted, strict=True)):
            return inputs[0]
    found = first_few([f"{one.name}, a {one.type} of shape {one.shape}" for one in inputs])
    raise InputError(
        f"{path} takes {found}. Its preprocessing gives one input of floats in the layout NCHW, (batch, "
        f"{', '.join(map(str, wanted))}). Export it with that input, or run it in a function: --model=file.py:name."
    )


def _output(path: Path, outputs: list[Any]) -> Any:
    chosen = [one for one in outputs if one.name == "logits"] or outputs
    if len(chosen) != 1:
        raise InputError(f"{path} has the outputs {first_few([one.name for one in outputs])}. Call one of them logits.")
    return chosen[0]
