"""Datasets come as tables, archives, folders and images. These modules read those formats."""
