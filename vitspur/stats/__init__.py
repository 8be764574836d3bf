"""Intervals, tests and linear heads: arrays in, numbers out."""
