"""The paper's BiT-S-R50x3 on ColorMNIST."""

from ml_collections import ConfigDict
from vitspur.configs.common import bit_recipe


def get_config() -> ConfigDict:
    return bit_recipe("bit_s_r50x3", "cmnist")
