"""This module writes a folder that PyTorch's `transformers.AutoModelForImageClassification` loads."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from vitspur import files
from vitspur.weights import adapt, pretrained, pytorch, stated, torch_layout
from vitspur.weights.pretrained import Pretrained

BILINEAR = 2  # Pillow's number for it


def write(model: Pretrained, folder: Path) -> list[str]:
    """Returns what someone who opens the folder with transformers must know."""
    network = model.network
    family = model.network.family
    notes = []
    config = {
        "model_type": family.name,
        "architectures": [f"{family.class_prefix}ForImageClassification"],
        **family.shape_settings(network, model.image_size),
        **family.fixed_settings(network),
        "id2label": dict(enumerate(model.class_names)),
        "label2id": {name: index for index, name in enumerate(model.class_names)},
    }
    if model.bit_depth:
        config[stated.BIT_DEPTH] = model.bit_depth
    fixed = family.arithmetic.get("transformers", {}).get("weight_epsilon", 0)
    own = getattr(network, "weight_epsilon", 0)
    if fixed != own:
        model = adapt.rescaled_for_epsilon(model, fixed)
        ratio = fixed / own
        config[pytorch.ORIGINAL_EPSILON] = own
        notes.append(
            f"transformers standardises kernels with a fixed epsilon, so they are multiplied by {math.sqrt(ratio):g} "
            f"to compute the same. Fine-tuned there with SGD, they learn as if at 1/{ratio:g} of the rate."
        )

    names = torch_layout.transformers_names(network, classifier=True)
    tensors = torch_layout.to_torch(pretrained.flat_params(model), names)
    if family.name == "deit":  # The distillation token has a position there, which is part of the token here.
        positions = names[pretrained.POSITIONS]
        tensors[positions] = np.insert(tensors[positions], 1, 0, axis=1)
    if family.name.startswith("dinov2"):
        # Its head there reads the mean of the patches too, and it has a token for masked pretraining.
        tensors["classifier.weight"] = np.pad(tensors["classifier.weight"], ((0, 0), (0, network.hidden_size)))
        tensors[f"{family.name}.embeddings.mask_token"] = np.zeros((1, network.hidden_size), np.float32)
    for key in [key for key in tensors if key.endswith("running_mean")]:  # PyTorch would report these as missing.
        tensors[key.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)

    folder.mkdir()
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    files.write_json(folder / "config.json", config)
    files.write_json(folder / "preprocessor_config.json", _preprocessor(model))
    return notes


def _preprocessor(model: Pretrained) -> dict[str, Any]:
    # ViT's for every model: it squashes, where the others crop.
    return {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": model.image_size, "width": model.image_size},
        "resample": BILINEAR,
        "image_mean": model.normalisation.mean,
        "image_std": model.normalisation.std,
    }
