"""A folder that PyTorch's `transformers.AutoModelForImageClassification` loads."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from vitspur import files
from vitspur.models.bit import BigTransfer
from vitspur.models.vit import VisionTransformer
from vitspur.models.zoo import Network
from vitspur.weights import adapt, pretrained, pytorch, torch_layout
from vitspur.weights.pretrained import Pretrained

CLASS_PREFIXES = {"vit": "ViT", "dinov2": "Dinov2", "bit": "Bit", "resnet": "ResNet"}
BILINEAR = 2  # Pillow's number for it


def write(model: Pretrained, folder: Path) -> list[str]:
    """Returns what someone who opens the folder with transformers must know."""
    network, kind, notes = model.network, torch_layout.model_type(model.network), []
    config = {
        "model_type": kind,
        "architectures": [f"{CLASS_PREFIXES[kind]}ForImageClassification"],
        **_shape_settings(network, model.image_size),
        **pytorch.fixed_settings(network),
        "id2label": dict(enumerate(model.class_names)),
        "label2id": {name: index for index, name in enumerate(model.class_names)},
    }
    if isinstance(network, BigTransfer) and network.weight_epsilon != pytorch.WEIGHT_EPSILON:
        model = adapt.rescaled_for_epsilon(model, pytorch.WEIGHT_EPSILON)
        config[pytorch.ORIGINAL_EPSILON] = network.weight_epsilon
        ratio = pytorch.WEIGHT_EPSILON / network.weight_epsilon
        notes.append(
            f"transformers standardises kernels with a fixed epsilon, so they are multiplied by {math.sqrt(ratio):g} "
            f"to compute the same. Fine-tuned there with SGD, they learn as if at 1/{ratio:g} of the rate."
        )

    names = torch_layout.transformers_names(network, classifier=True)
    tensors = torch_layout.to_torch(pretrained.flat_params(model), names)
    if kind == "dinov2":
        # Its head there reads the mean of the patches too, and it has a token for masked pretraining.
        tensors["classifier.weight"] = np.pad(tensors["classifier.weight"], ((0, 0), (0, network.hidden_size)))
        tensors["dinov2.embeddings.mask_token"] = np.zeros((1, network.hidden_size), np.float32)
    for key in [key for key in tensors if key.endswith("running_mean")]:  # PyTorch would report these as missing.
        tensors[key.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)

    folder.mkdir()
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "preprocessor_config.json", _preprocessor(model))
    return notes


def _shape_settings(network: Network, image_size: int) -> dict[str, Any]:
    if not isinstance(network, VisionTransformer):
        widths = [network.width * 2 ** (stage + 2) for stage in range(len(network.units))]
        return {"embedding_size": network.width, "hidden_sizes": widths, "depths": network.units}
    ratio = network.mlp_dim // network.hidden_size
    return {
        "hidden_size": network.hidden_size,
        **({"mlp_ratio": ratio} if network.layer_scale else {"intermediate_size": network.mlp_dim}),
        "num_attention_heads": network.num_heads,
        "num_hidden_layers": network.num_layers,
        "patch_size": network.patch_size,
        "image_size": image_size,
        "hidden_act": {"erf": "gelu", "tanh": "gelu_pytorch_tanh"}[network.gelu],
        "layer_norm_eps": network.norm_epsilon,
    }


def _preprocessor(model: Pretrained) -> dict[str, Any]:
    # ViT's for every model: it squashes, where the others crop.
    return {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": model.image_size, "width": model.image_size},
        "resample": BILINEAR,
        "image_mean": model.normalisation.mean,
        "image_std": model.normalisation.std,
    }
