"""Pretrained weights: finding them, reading each file format, fitting them to a network."""
