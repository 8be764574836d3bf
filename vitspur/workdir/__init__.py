"""A run's folder holds its claim, provenance, stored arrays and results."""
