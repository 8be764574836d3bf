"""A folder of transformers or timm runs in JAX if its config describes one of vitspur's families."""

from pathlib import Path
from typing import Any

import safetensors

from vitspur.classifiers import cards, preprocessing
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.weights import adapt, architectures, pytorch, tensor_files


def read(name: str, folder: Path, config: dict[str, Any], given: Preprocessing | None) -> OutsideNetwork:
    """Raises `UnsupportedError` unless the network computes exactly what the model's own library would."""
    try:
        network = architectures.network(config, folder / "config.json")
    except architectures.OtherArchitectureError as error:
        raise UnsupportedError(f"{name} is not of a family that vitspur runs: {error}") from None
    if network.family.name == "deit":
        raise UnsupportedError(f"{name} is distilled, and may have a head on its distillation token")
    if config.get("model_type") == "timm_wrapper":
        raise UnsupportedError(f"{name} is timm's model inside transformers' wrapper")
    if str(config.get("model_type")).startswith("dinov2"):
        network = network.clone(pool_patches=True)
    steps = given or preprocessing.stated(folder, config)
    if steps.is_bgr:
        raise UnsupportedError(f"{name} is to get its channels as BGR")
    weights = tensor_files.in_folder(folder) or folder / tensor_files.SAFETENSORS
    try:
        model = pytorch.read(weights, zoo.ModelSpec(network, steps.normalisation), as_stated=False)
    except (InputError, safetensors.SafetensorError) as error:
        raise UnsupportedError(str(error)) from None
    if not model.network.num_classes:
        raise InputError(
            f"{name} has no head, so it gives no classes. Without --model, a head is fitted for the audit."
        )
    height, width = steps.framing.size or (0, 1)
    # timm resizes no grid of positions by itself.
    is_fixed = network.family.runs_at_its_grid or (network.family.has_attention and "pretrained_cfg" in config)
    fits = height == model.image_size if is_fixed else height % network.patch_size == 0
    if height != width or not fits:
        raise UnsupportedError(f"{name} is to get images of {height} x {width}, which its network here does not take")
    classifier = OutsideNetwork(name, adapt.with_image_size(model, height), steps)
    classifier.card = cards.with_config(classifier.card, config, model.network.num_classes, folder / "config.json")
    return classifier
