"""The paper's BiT-S-R50x1 on Waterbirds."""

from ml_collections import ConfigDict
from vitspur.configs.common import bit_recipe


def get_config() -> ConfigDict:
    return bit_recipe("bit_s_r50x1", "waterbirds")
