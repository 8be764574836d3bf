"""Accuracy by group, and a verdict for each attribute."""
