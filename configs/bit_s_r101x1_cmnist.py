"""The paper's BiT-S-R101x1 on ColorMNIST."""

from ml_collections import ConfigDict
from vitspur.configs.common import bit_recipe


def get_config() -> ConfigDict:
    return bit_recipe("bit_s_r101x1", "cmnist")
