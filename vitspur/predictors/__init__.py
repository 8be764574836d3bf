"""Predictors take images and return scores. They are all that an evaluator sees of a model."""
