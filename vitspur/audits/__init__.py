"""What `audit` and `compare` do. An audit examines a model that was trained elsewhere."""
