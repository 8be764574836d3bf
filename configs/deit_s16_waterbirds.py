"""The paper's DeiT-S/16 on Waterbirds."""

from ml_collections import ConfigDict
from vitspur.configs.common import vit_recipe


def get_config() -> ConfigDict:
    return vit_recipe("deit_s16", "waterbirds")
