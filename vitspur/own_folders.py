"""vitspur's own folders may lie among a user's images, and must not be read as data."""

import contextlib
import os
from pathlib import Path

from vitspur import files
from vitspur.errors import InputError

# What a run or an audit writes into its workdir.
OUTPUTS = (
    "config.json", "results.json", "report.html", "cost.json", "images.csv", "folds.csv", "slices.csv", "groups.csv",
    "skipped_rows.csv", "cues.csv", "predictions", "figures", "analyses", "checkpoints", "tensorboard", "refit", "jtt",
)  # fmt: skip


def is_workdir(folder: Path) -> bool:
    config = _written_by_vitspur(folder / "config.json")
    return "provenance" in config or config.get("format") == files.AUDIT_FORMAT


def holds_only_results(folder: Path) -> bool:
    """Tells the cache, and the folder of a run, an audit, a study, an export or an audit's training data."""
    cache = files.cache_root()
    if folder.name == cache.name and folder.resolve() == cache.resolve():
        return True
    pages = folder.glob("*.html") if (folder / "tables").is_dir() else ()
    if any("runs" in _written_by_vitspur(page.with_suffix(".json")) for page in pages):
        return True
    config = _written_by_vitspur(folder / "config.json")
    return bool(config.keys() & {"provenance", "format"}) or "made_from" in _written_by_vitspur(folder / "about.json")


def _written_by_vitspur(path: Path) -> dict[str, object]:
    """Returns the file's content if it has one of vitspur's formats, and else nothing."""
    if os.path.isfile(path):
        with contextlib.suppress(InputError):
            content = files.read_json(path)
            return content if "format_version" in content else {}
    return {}
