"""The networks are written in Flax Linen, and do no I/O."""
