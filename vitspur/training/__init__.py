"""This package has the state, the jitted step, sharding and checkpoints. It imports nothing of the data stack."""
