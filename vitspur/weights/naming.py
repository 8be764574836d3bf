"""`model.name` is a name in the zoo, or else a folder or a hub name, whose config gives the network's shape."""

import re
from pathlib import Path

from vitspur.errors import InputError, suggest, without_folders
from vitspur.models import zoo
from vitspur.models.zoo import ModelSpec
from vitspur.weights import architectures, exported, locate, stated

FAMILIES = "ViT, DeiT, DINOv2, ConvNeXt, BiT and ResNet-50"


def spec(name: str) -> ModelSpec:
    """Reads a config if need be, but no weights."""
    if name in zoo.MODELS:
        return zoo.MODELS[name]
    folder = _folder(name)
    if described := exported.stored_description(folder):
        return ModelSpec(exported.network(folder, described), zoo.CENTRED, hub_name=name, in_paper=False)
    config = stated.config(folder)
    if "provenance" in config:
        raise InputError(f"{name} is a run's folder. Make a model of it with `vitspur export`.")
    if not config.keys() & {"model_type", "pretrained_cfg"}:
        raise InputError(
            f"{name} is not a folder that `vitspur export`, timm or transformers wrote. "
            "Other weights go in model.weights, and need their model's name."
        )
    try:
        network = architectures.network(config, folder / stated.CONFIG)
    except architectures.OtherArchitectureError as error:
        raise InputError(
            f"vitspur cannot train or load {name}: {error}. It has {FAMILIES}. `vitspur audit` takes other models too."
        ) from None
    # It applies only where the folder states none.
    normalisation = zoo.CENTRED if network.family.name in ("vit", "bit") else zoo.IMAGENET
    size = network.patch_size * max(1, ModelSpec.image_size // network.patch_size)  # for random weights
    return ModelSpec(network, normalisation, hub_name=name, image_size=size, in_paper=False)


def check_image_size(name: str, size: int) -> None:
    zoo.check_image_size(spec(name).network, name, size)


def shareable(name: str) -> str:
    """Returns the name less the folders above it. A folder keeps a mark, so as not to pass for a model of the zoo."""
    short = without_folders(name)
    return f"./{short}" if short != name and short in zoo.MODELS else short


def _folder(name: str) -> Path:
    path = Path(name).expanduser()
    if name and path.exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise InputError(
            f"model.name cannot be {name!r}: it is no model's name, hub name or folder. {suggest(name, zoo.MODELS)}"
        )
    return locate.config_folder(name)
