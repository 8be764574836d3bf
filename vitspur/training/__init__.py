"""The training loop, its jitted step, and what feeds and watches it."""
