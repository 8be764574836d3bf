"""An ONNX file runs through onnxruntime, with the configs beside it or with flags."""

import ast
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from vitspur import files
from vitspur.classifiers import cards, onnx_inputs, picking, preprocessing
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import LastLayer, NoLastLayerError, Origin, Tap
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.onnx_head import Graph, Layer
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError, first_few, first_line
from vitspur.weights import stated

# The first that is installed runs it. TF32 would round the products, and change close answers.
PROVIDERS: list[tuple[str, dict[str, str]]] = [
    ("CUDAExecutionProvider", {"use_tf32": "0"}),
    ("CPUExecutionProvider", {}),
]


class OnnxModel(OutsideModel):
    output: str  # the name of its scores
    layer: Layer | NoLastLayerError

    def last_layer(self) -> LastLayer:
        if isinstance(self.layer, NoLastLayerError):
            raise self.layer
        return self.layer.last_layer


def read(path: Path, given: Preprocessing | None, scores_key: str = "") -> OutsideModel:
    if not path.is_file():
        raise InputError(f"--model: there is no file {path}.")
    folder = folder_of_configs(path.absolute())
    config = files.read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    runtime = import_optional("onnxruntime", "onnx", f"{path.name} needs onnxruntime")
    session = _session(runtime, path)
    metadata = session.get_modelmeta().custom_metadata_map
    steps = given or onnx_inputs.of_ultralytics(path, metadata) or preprocessing.stated(folder, config)
    assert steps.framing.size
    steps = steps.in_the_form(onnx_inputs.form_of(path, session.get_inputs(), steps.framing.size), path.name)
    (pixels,) = session.get_inputs()
    logits = _output(path, session.get_outputs(), scores_key)
    fixed = pixels.shape[0] if isinstance(pixels.shape[0], int) and pixels.shape[0] > 0 else 0

    wanted = [logits.name]
    tap = None
    layer: Layer | NoLastLayerError
    try:
        graph = Graph(path, logits.name)
        layer = graph.layer()
        session = _session(runtime, path, graph.serialised(further_output=layer.features))
        wanted.append(layer.features)
        weights = [path, *(path.parent / name for name in graph.data_files)]
        tap = Tap([], lambda: files.digest([*map(files.sha256, weights), repr(steps), session.get_providers()]))
    except (NoLastLayerError, InputError) as reason:  # An audit needs only the scores.
        layer = NoLastLayerError(str(reason))

    def scores(images: list[np.ndarray]) -> np.ndarray:
        size = fixed or len(images)
        padded = np.stack(images + images[:1] * (-len(images) % size))
        padded = padded.astype(onnx_inputs.TYPES[pixels.type], copy=False)
        parts = [session.run(wanted, {pixels.name: part}) for part in np.split(padded, len(padded) // size)]
        outputs = [np.concatenate(of_one_name) for of_one_name in zip(*parts, strict=True)]
        if tap and outputs[1].size % len(padded) == 0:
            tap.caught.append(outputs[1].reshape(len(padded), -1)[: len(images)].astype(np.float32))
        return outputs[0][: len(images)]

    config, stated_in = _with_metadata(config, folder / stated.CONFIG, metadata, path)
    num_outputs = _count(logits.shape) or len(stated.class_names(config))
    card = Card(path.name, f"run by onnxruntime {runtime.__version__}", preprocessing=steps)
    model = OnnxModel(cards.with_config(card, config, num_outputs, stated_in), scores, steps)
    model.origin = Origin("onnx", path)
    model.output = logits.name
    model.layer = layer
    model.tap = tap
    return model


def _session(runtime: Any, path: Path, changed: bytes = b"") -> Any:
    """Opens the file, or a `changed` graph of it."""
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # It would print what it also raises.
    # Its idle threads would spin, and take the cores from those that make the next images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if changed:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    providers = [provider for provider in PROVIDERS if provider[0] in runtime.get_available_providers()]
    try:
        return runtime.InferenceSession(changed or path, options, providers=providers)
    except Exception as error:  # Its errors share no class.
        raise InputError(f"Cannot read {path} as ONNX: {first_line(error)}") from None


def folder_of_configs(path: Path) -> Path:
    """The hub keeps ONNX files in a folder of their own, below the configs."""
    has_configs = any(path.with_name(name).exists() for name in (stated.CONFIG, preprocessing.FILE))
    return path.parent.parent if path.parent.name == "onnx" and not has_configs else path.parent


def _count(shape: list[Any]) -> int:
    """Returns how many scores an image gets, or 0 if the file leaves that open."""
    return math.prod(shape[1:]) if shape and all(isinstance(side, int) for side in shape[1:]) else 0


def _with_metadata(
    config: dict[str, Any], config_path: Path, metadata: dict[str, str], path: Path
) -> tuple[dict[str, Any], Path]:
    """Returns the config with what the file says of itself, and which of the two files to name in an error."""
    own: dict[str, Any] = {}
    for key, text in metadata.items():
        if key.lower() in cards.NAME_KEYS:
            own["id2label"] = _names(text, f"{path}: its metadata's {key}")
        elif key == "problem_type":
            own[key] = text
    beside = stated.class_names(config)
    if cards.are_names(beside) and own.get("id2label", beside) != beside:
        raise InputError(f"{path} names other classes in its metadata than {config_path} does. Remove the wrong ones.")
    return config | own, path if own else config_path


def _names(text: str, where: str) -> dict[str, str]:
    """Parses a list or a dictionary as JSON or Python writes them, or names with commas or line breaks between."""
    if not text.lstrip().startswith(("[", "{", "(")):
        listed = text.splitlines() if "\n" in text.strip() else text.split(",")
        return {str(number): name.strip() for number, name in enumerate(filter(str.strip, listed))}
    try:
        parsed = json.loads(text)
    except ValueError:
        try:
            parsed = ast.literal_eval(text.strip())  # It runs no code.
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            parsed = None
    return cards.by_number(parsed, where)


def _output(path: Path, outputs: list[Any], key: str) -> Any:
    """Beside the scores, a file may have the predicted class, or the features."""
    fractions = [output for output in outputs if output.type in onnx_inputs.FLOATS]
    named = [output for output in outputs if output.name == (key or picking.USUAL_KEY)]
    chosen = named if key else named or fractions or outputs
    if len(chosen) != 1:
        names = [output.name for output in outputs]
        raise InputError(
            f"{path} has the outputs {first_few(names)}. Name that of its scores, as in {picking.FLAG}={names[0]}."
        )
    if chosen[0].type in ("tensor(int8)", "tensor(uint8)") and _count(chosen[0].shape) > 1:
        raise InputError(f"{path} gives quantised scores, without their scale. Export it with an output of floats.")
    return chosen[0]
