"""The paper's ViT-Ti/16 on ColorMNIST."""

from ml_collections import ConfigDict
from vitspur.configs.common import vit_recipe


def get_config() -> ConfigDict:
    return vit_recipe("vit_ti16", "cmnist")
