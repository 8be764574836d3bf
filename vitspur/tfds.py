"""Importing this module registers `vitspur_waterbirds`, `vitspur_celeba` and `vitspur_cmnist` with TFDS."""

from vitspur.data.tfds_builders import VitspurCeleba, VitspurCmnist, VitspurWaterbirds

__all__ = ["VitspurCeleba", "VitspurCmnist", "VitspurWaterbirds"]
