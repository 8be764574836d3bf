"""An audit's folder is written whole or not at all. It replaces an earlier audit there, and nothing else."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitspur import buckets, files
from vitspur.errors import InputError

FORMAT_VERSION = 1
CONFIG, RESULTS, REPORT = "config.json", "results.json", "report.html"
OUTPUTS = (CONFIG, RESULTS, REPORT, "predictions", "figures", "analyses", "folds.csv", "skipped_rows.csv")
# The user corrects it, so it is never replaced.
SLICES = "slices.csv"


def checked(workdir: str | Path, inputs: Sequence[str]) -> Path:
    """Returns the folder, unless writing there would replace one of the `inputs`, or anything but an audit."""
    if buckets.is_remote(buckets.locate(workdir)):
        raise InputError(f"--workdir: an audit is written to this machine, not to {workdir}. Name a folder.")
    folder = Path(workdir).expanduser()
    if folder.is_file():
        raise InputError(f"--workdir: {folder} is a file. Name a folder.")
    stored = files.read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    present = [folder / name for name in OUTPUTS if (folder / name).exists()]
    if present and stored.get("format") != files.AUDIT_FORMAT and not (folder / files.DRAFT / files.MOVING).exists():
        raise InputError(f"{folder} holds no audit, but already has {present[0].name}. Use another --workdir.")
    files.check_version(folder / CONFIG, stored, FORMAT_VERSION)
    for given in filter(None, inputs):
        if any(Path(given).expanduser().resolve().is_relative_to(output.resolve()) for output in present):
            raise InputError(f"This audit would replace {given}, which it reads. Use another --workdir.")
    return folder


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    with files.filling(folder, last=RESULTS, may_hold_files=True, flag="--workdir") as draft:
        yield draft
        if (folder / SLICES).exists():
            (draft / SLICES).unlink(missing_ok=True)
        # The results go first, as they vouch for the rest. The config stays to mark the folder until it is replaced.
        for path in (folder / name for name in OUTPUTS if name != CONFIG):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
