"""Formats that list images with their labels, and are no table of paths. Some hold the images too."""
