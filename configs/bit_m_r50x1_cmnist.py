"""The paper's BiT-M-R50x1 on ColorMNIST."""

from ml_collections import ConfigDict
from vitspur.configs.common import bit_recipe


def get_config() -> ConfigDict:
    return bit_recipe("bit_m_r50x1", "cmnist")
