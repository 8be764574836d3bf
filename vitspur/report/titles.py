"""A report's title names the model and the data as people do."""

import re
from pathlib import Path

from vitspur.errors import without_folders

DATASETS = {"waterbirds": "Waterbirds", "celeba": "CelebA", "cmnist": "ColorMNIST", "digits": "coloured digits"}
FAMILIES = {"vit": "ViT", "deit": "DeiT", "dinov2": "DINOv2"}


def of_model(name: str) -> str:
    if match := re.fullmatch(r"(vit|deit|dinov2)_([a-z]+)(\d+)", name):
        return f"{FAMILIES[match[1]]}-{match[2].title()}/{match[3]}"
    if match := re.fullmatch(r"bit_([ms])_r(\w+)", name):
        return f"BiT-{match[1].upper()} R{match[2]}"
    if match := re.fullmatch(r"convnext_([tsb])", name):
        return f"ConvNeXt-{match[1].upper()}"
    return {"resnet50": "ResNet-50"}.get(name, without_folders(name))


def of_data(name: str, source: str, official: bool) -> str:
    """Returns a known dataset's name, unless the source is only laid out like it."""
    if name in DATASETS and (official or not source or name != "waterbirds"):
        return DATASETS[name]
    if name.startswith("tfds:"):
        return name.removeprefix("tfds:")
    return Path(without_folders(source) if "://" in source else source).expanduser().resolve().name
