"""Each dataset has a reader. All share one TFDS writer and one Grain pipeline."""
