"""What the text of `--model` alone shows to be wrong is refused here, without waiting for JAX."""

import re
from pathlib import Path

from vitspur.errors import InputError
from vitspur.weights import tensor_files

FUNCTION = re.compile(r"(.+\.py)(?::(\w*))?")
PICKLES = (*tensor_files.PICKLES, ".joblib", ".pickle")
PICKLE = "is a pickle, which could run code when opened"
OTHER_WAYS = "Save it as safetensors or ONNX, or load it in a function of your own: --model=file.py:name."


def check(text: str) -> None:
    """Refuses a pickle, and a missing path that cannot be a hub's or a model's name."""
    function = FUNCTION.fullmatch(text)
    path = Path(function[1] if function else text).expanduser()
    if path.suffix.lower() in PICKLES and not path.is_dir():
        raise InputError(f"--model: {text} {PICKLE}. {OTHER_WAYS}")
    if not path.exists() and (function or path.suffix.lower() == ".onnx"):
        raise InputError(f"--model: there is no file {path}.")
    if not path.exists() and (text.startswith((".", "/", "~")) or text.endswith("/") or text.count("/") > 1):
        raise InputError(f"--model: there is no file or folder {path}.")
