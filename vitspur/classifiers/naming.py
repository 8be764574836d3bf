"""What the text of `--model` alone shows to be wrong is refused here, without waiting for JAX."""

import contextlib
import re
from pathlib import Path

from vitspur import files
from vitspur.classifiers.options import ModelOptions
from vitspur.errors import InputError
from vitspur.weights import tensor_files

FUNCTION = re.compile(r"(.+\.py)(?::(\w*))?")
PICKLES = (*tensor_files.PICKLES, ".joblib", ".pickle")
PICKLE = "is a pickle, which could run code when opened"
OTHER_WAYS = "Save it as safetensors or ONNX, or load it in a function of your own: --model=file.py:name."
NEEDS_ITS_ARCHITECTURE = (
    "If it is a PyTorch state dict, name its network in timm or torchvision, as in --architecture=resnet18."
)
OF_TENSORFLOW = (".keras", ".h5", ".hdf5", ".pb", ".tflite")


def check(text: str, options: ModelOptions) -> None:
    """Refuses weights that do not say what they are, and a missing path that cannot be a hub's or a model's name."""
    function = FUNCTION.fullmatch(text)
    path = Path(function[1] if function else text).expanduser()
    suffix = Path(path.name.lower().removesuffix(".tar")).suffix
    if options.architecture:
        if not (function or path.exists()):
            raise InputError(f"--architecture goes with the file of a PyTorch state dict, and there is no file {text}.")
        if function or suffix == ".onnx" or not path.is_file():
            raise InputError(f"--architecture goes with the file of a PyTorch state dict, and {text or 'it'} is none.")
        return
    if suffix in PICKLES and not path.is_dir():
        raise InputError(
            f"--model: {text} {PICKLE}, so only its tensors can be read. {NEEDS_ITS_ARCHITECTURE} Otherwise export it "
            "to ONNX, or load it in a function of your own: --model=file.py:name."
        )
    if suffix in OF_TENSORFLOW and path.is_file():
        raise InputError(
            f"--model: {text} is TensorFlow's or Keras's. Give it as ONNX: in Keras, "
            'model.export("net.onnx", format="onnx"); otherwise with tf2onnx.'
        )
    if not path.exists() and (function or path.suffix.lower() == ".onnx"):
        raise InputError(f"--model: there is no file {path}.")
    if not path.exists() and (text.startswith((".", "/", "~")) or text.endswith("/") or text.count("/") > 1):
        raise InputError(f"--model: there is no file or folder {path}.")


def states_several_labels(text: str) -> bool:
    """Tells whether a config on this machine calls the model multi-label. That decides how the data is read."""
    path = Path(text).expanduser()
    if not (text and (path.is_dir() or path.suffix.lower() in (".onnx", ".safetensors"))):
        return False
    with contextlib.suppress(InputError, OSError):  # Opening the model names such a fault.
        config = files.read_json((path if path.is_dir() else path.parent) / "config.json")
        return config.get("problem_type") == "multi_label_classification" and len(config.get("id2label") or ()) > 1
    return False
