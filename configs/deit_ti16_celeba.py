"""The paper's DeiT-Ti/16 on CelebA."""

from ml_collections import ConfigDict
from vitspur.configs.common import vit_recipe


def get_config() -> ConfigDict:
    return vit_recipe("deit_ti16", "celeba")
