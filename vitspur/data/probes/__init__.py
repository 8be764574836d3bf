"""Pairs, OOD images, masks and other groups examine a model, but never train it."""
