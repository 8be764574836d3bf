"""Does the model notice images that have the attribute but no object?"""
