"""The shipped configs are importable from here. They lie in the package once installed, and beside it in a clone."""

from pathlib import Path

FOLDER = next(filter(Path.is_dir, (parent / "configs" for parent in Path(__file__).parents)))
__path__ = [str(FOLDER)]
