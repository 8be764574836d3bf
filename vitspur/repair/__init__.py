"""Refitted heads and JTT repair a shortcut."""
