"""Networks in Flax Linen. No I/O."""
