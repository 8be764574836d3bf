"""What `train`, `eval`, `export` and `plan` do."""
