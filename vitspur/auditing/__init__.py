"""An audit examines a model that was trained elsewhere, or its predictions, and trains nothing of the user's."""
