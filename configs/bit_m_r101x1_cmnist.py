"""The paper's BiT-M-R101x1 on ColorMNIST."""

from ml_collections import ConfigDict
from vitspur.configs.common import bit_recipe


def get_config() -> ConfigDict:
    return bit_recipe("bit_m_r101x1", "cmnist")
