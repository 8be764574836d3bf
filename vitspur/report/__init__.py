"""The page and its first screen, made from findings. It knows no check by name."""
