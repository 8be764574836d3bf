"""Google's original ViT checkpoints: the `.npz` files of vit_jax."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from flax import traverse_util

from vitspur.errors import InputError
from vitspur.models.zoo import ModelSpec
from vitspur.weights import pretrained

# The files predate Linen, when one counter ran across all the layers of a block.
PRE_LINEN_NAMES = {
    "MultiHeadDotProductAttention_0": "MultiHeadDotProductAttention_1",
    "LayerNorm_1": "LayerNorm_2",
    "MlpBlock_0": "MlpBlock_3",
}


def read(path: Path, spec: ModelSpec) -> pretrained.Pretrained:
    tensors = _read_tensors(path)
    network = spec.network.clone(
        gelu="tanh",
        norm_epsilon=1e-6,
        num_classes=pretrained.length(tensors, "head/bias"),
        representation_size=pretrained.length(tensors, "pre_logits/bias"),
    )
    size = pretrained.stored_image_size(network, tensors, "Transformer/posembed_input/pos_embedding")
    shapes = pretrained.flat_shapes(network, size)
    pretrained.check_tensors(path, tensors, {_file_key(key): shape for key, shape in shapes.items()})
    params = {key: tensors[_file_key(key)] for key in shapes}
    return pretrained.Pretrained(network, traverse_util.unflatten_dict(params, sep="/"), size, spec.normalisation)


def _file_key(key: str) -> str:
    return "/".join(PRE_LINEN_NAMES.get(part, part) for part in key.split("/"))


def _read_tensors(path: Path) -> pretrained.Tensors:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            pretrained.check_size(path, sum(member.file_size for member in archive.zip.infolist()))
            return {key: pretrained.as_float32(key, archive[key]) for key in archive.files}
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as .npz weights ({error}). If it was cut short, fetch it again."
        ) from None
