"""Datasets: a reader for each, one TFDS writer, one Grain pipeline."""
