"""These modules turn arrays of predictions or features into numbers."""
