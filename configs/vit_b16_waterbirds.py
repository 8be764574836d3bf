"""The paper's ViT-B/16 on Waterbirds."""

from ml_collections import ConfigDict
from vitspur.configs.common import vit_recipe


def get_config() -> ConfigDict:
    return vit_recipe("vit_b16", "waterbirds")
