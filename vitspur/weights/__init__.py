"""These modules find pretrained weights, read and write each file format, and fit them to a network."""
