"""Pretrained models say what no label does: where the object is, and which words suit an image."""
