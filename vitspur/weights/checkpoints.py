"""A PyTorch checkpoint holds a state dict: bare, or among other things, and perhaps under a prefix."""

import contextlib
import re
import shlex
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vitspur.errors import InputError, first_line
from vitspur.weights import tensor_files
from vitspur.weights.pretrained import check_size

LEAST_TORCH = "2.6"  # Before it, a file could get past `weights_only`.
DEPTH = 3  # of dictionaries within dictionaries


class StateDict(NamedTuple):
    """Says where in a checkpoint a network's tensors are."""

    place: str  # the keys that lead to its dictionary, and then its prefix
    holder: dict[str, Any]  # the dictionary itself
    keys: dict[str, str]  # the holder's, by each tensor's name in the network

    @property
    def tensors(self) -> dict[str, Any]:
        return {name: self.holder[key] for name, key in self.keys.items()}


def load(path: Path) -> Any:
    """Opens safetensors, or a pickle of nothing but tensors and plain values."""
    import torch
    from safetensors.torch import load_file

    check_size(path, path.stat().st_size)
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    if torch.__version__ < LEAST_TORCH:
        raise InputError(f"Opening {path} safely needs PyTorch {LEAST_TORCH} or later. Upgrade it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return load_file(path) if is_safetensors(path) else torch.load(path, "cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # The unpickler raises whatever the file leads it to.
        raise InputError(_advice(path, error)) from None


def save(checkpoint: Any, like: Path, target: Path) -> None:
    """Writes it in the format of the file `like`."""
    import safetensors.torch
    import torch

    if is_safetensors(like):
        with safetensors.safe_open(like, "pt") as file:
            target.write_bytes(safetensors.torch.save(checkpoint, file.metadata()))
    else:
        torch.save(checkpoint, target)


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def state_dicts(checkpoint: Any, names: Collection[str]) -> list[StateDict]:
    """Returns each set of tensors that has as many of a network's `names` as any. A moving average is a second."""
    first = next(iter(names))
    found = []
    for path, holder in _holders(checkpoint, ""):
        plain = {tensor_files.WRAPPERS.sub("", key): key for key in tensor_keys(holder)}
        for prefix in [name.removesuffix(first) for name in plain if f".{name}".endswith(f".{first}")]:
            keys = {name.removeprefix(prefix): key for name, key in plain.items() if name.startswith(prefix)}
            found.append(StateDict(f"{path}{prefix}".rstrip("."), holder, keys))
    counts = [len(each.keys.keys() & set(names)) for each in found]
    return [each for each, count in zip(found, counts, strict=True) if count == max(counts)]


def tensor_keys(holder: Mapping[Any, Any]) -> list[str]:
    import torch

    return [key for key, value in holder.items() if isinstance(key, str) and torch.is_tensor(value)]


def _holders(node: Any, path: str, depth: int = DEPTH) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict) and depth:
        yield path, node
        for key, value in node.items():
            yield from _holders(value, f"{path}{key}.", depth - 1)


def _advice(path: Path, error: Exception) -> str:
    text = str(error)
    held = re.search(r"GLOBAL (\S+)|Unsupported (?:class|global) (\S+)", text)
    kind = (held[1] or held[2]) if held else ""
    if kind.startswith("ultralytics."):
        command = shlex.join(["yolo", "export", f"model={path}", "format=onnx"])
        return f"{path} is a whole Ultralytics model, with its code. Give its ONNX file: {command}"
    if "TorchScript" in text:
        return (
            f"{path} is TorchScript, which is code. If you trust it, load it yourself, and give it to vitspur.audit "
            "with its transform, or call it in a function of your own: --model=file.py:name."
        )
    if not kind and "Can only" not in text:
        return f"Cannot read {path} as a PyTorch checkpoint ({first_line(error)[:120]}). Fetch it or save it again."
    program = (
        "import sys, torch; "
        "keep = lambda x: x.state_dict() if isinstance(x, torch.nn.Module) else "
        "{k: keep(v) for k, v in x.items()} if isinstance(x, dict) else x if torch.is_tensor(x) else None; "
        'torch.save(keep(torch.load(sys.argv[1], "cpu", weights_only=False)), "weights_only.pth")'
    )
    return (
        f"{path} holds {kind or 'objects'} beside its tensors, and opening that could run code. If you trust the file, "
        "keep only its tensors, in the environment that made it, and give --model=weights_only.pth:\n"
        f"{shlex.join(['python', '-c', program, str(path)])}"
    )
