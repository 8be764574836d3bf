"""Every reader of a weights file returns a `Pretrained`, and makes the same checks."""

import contextlib
import dataclasses
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
from flax import traverse_util

from vitspur.errors import InputError, first_few
from vitspur.models import zoo
from vitspur.models.layers import Params
from vitspur.weights import tensor_files

Tensors = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]

MAX_BYTES = 16 << 30
SQUASHED = "The weights' config asks for {}, but images are squashed with a bilinear filter, as in the paper."
POSITIONS = "Transformer/posembed_input/pos_embedding"


@dataclasses.dataclass(frozen=True)
class Pretrained:
    network: zoo.Network  # set up to compute what the file's own implementation does
    params: Params
    image_size: int
    normalisation: zoo.Normalisation
    class_names: tuple[str, ...] = ()
    usual_size: int = 0  # at which the weights' own config runs them, if it says
    from_a_run: bool = False  # Its head is then what the run scored, even if it is all zeros.
    bit_depth: int = 0  # at which its run read 16-bit files; 0 if it saw none, or that is not known
    folder: Path | None = None  # of timm's or transformers' config files
    unfollowed: str = ""  # the settings there that ask for a crop or another filter, where vitspur squashes


def flat_params(model: Pretrained) -> Tensors:
    return traverse_util.flatten_dict(model.params, sep="/")


def digest_of_weights(params: Params) -> str:
    weights = hashlib.sha256()
    for tensor in jax.tree.leaves(params):
        weights.update(np.ascontiguousarray(tensor).data)
    return weights.hexdigest()


def flat_shapes(network: zoo.Network, image_size: int) -> Shapes:
    flat = traverse_util.flatten_dict(zoo.param_shapes(network, image_size), sep="/")
    return {key: leaf.shape for key, leaf in flat.items()}


def length(tensors: Tensors, key: str) -> int:
    """Returns the length of a bias, which is its layer's width, or 0 if the file has no such layer."""
    return tensors[key].size if key in tensors else 0


def stored_image_size(network: zoo.Network, tensors: Tensors, positions_key: str) -> int:
    """Returns the size that the position grid was made for. If it fits none, `check_tensors` will say so."""
    shape = tensors[positions_key].shape if positions_key in tensors else ()
    patches = shape[1] - network.family.has_class_token if len(shape) == 3 else 1
    return math.isqrt(max(patches, 1)) * network.patch_size


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size >> 30} GiB of weights; the limit is {MAX_BYTES >> 30} GiB.")


def check_tensors(path: Path, tensors: Tensors, expected: Mapping[str, tuple[int, ...]]) -> None:
    """Refuses any tensor that is missing, unexpected or unusable, by the name that the file gives it."""
    problems = {
        "missing": [key for key in expected if key not in tensors],
        "unexpected": [key for key in tensors if key not in expected],
        "wrong shape": [
            f"{key} is {tensors[key].shape}, not {shape}"
            for key, shape in expected.items()
            if key in tensors and tensors[key].shape != shape
        ],
        "not finite": [key for key, tensor in tensors.items() if not np.isfinite(tensor).all()],
    }
    details = "".join(f"\n  {kind}: {first_few(keys, 3)}" for kind, keys in problems.items() if keys)
    if details:
        raise InputError(f"{path} does not hold weights for this model. Check model.name and model.weights.{details}")


def normalisation(path: Path, mean: Any, std: Any) -> zoo.Normalisation:
    """Returns the normalisation that a config file states, as one number or one for each channel."""
    try:
        mean, std = (np.broadcast_to(np.array(values, float), 3) for values in (mean, std))
        if not (np.isfinite([mean, std]).all() and std.min() > 0):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(f"{path}: cannot normalise RGB with mean {mean} and deviation {std}.") from None
    return zoo.Normalisation(tuple(mean.tolist()), tuple(std.tolist()))


def read_safetensors(path: Path, skip: re.Pattern[str] | None = None) -> Tensors:
    """Reads one file, or all the shards of an index."""
    parts = tensor_files.parts(path)
    check_size(path, sum(part.stat().st_size for part in parts))
    try:
        with contextlib.ExitStack() as stack:
            opened = [stack.enter_context(safetensors.safe_open(part, "numpy")) for part in parts]
            listed = [(key, file) for file in opened for key in file.keys()]  # noqa: SIM118
            names = tensor_files.plain_names([key for key, _ in listed], path)
            wanted = ((key, file) for key, file in listed if not (skip and skip.fullmatch(names[key])))
            return {names[key]: as_float32(key, file.get_tensor(key)) for key, file in wanted}
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} as .npz or safetensors weights ({error}). If it was cut short, fetch it again."
        ) from None


def as_float32(key: str, tensor: np.ndarray) -> np.ndarray:
    # Integers would be quantised weights, whose scales are kept elsewhere.
    if not isinstance(tensor, np.ndarray) or "float" not in tensor.dtype.name:
        raise ValueError(f"{key} is not an array of floating-point numbers")
    return tensor.astype(np.float32, copy=False)
