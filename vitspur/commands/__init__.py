"""Flags in, one call out. The only package that prints."""
