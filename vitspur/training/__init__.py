"""State, jitted steps, sharding and checkpoints. Imports nothing of the data stack."""
