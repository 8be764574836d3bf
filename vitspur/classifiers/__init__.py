"""A classifier takes images and gives scores, whatever kind of model is behind it."""
