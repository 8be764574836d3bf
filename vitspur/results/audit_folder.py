"""An audit's folder is written whole or not at all. It replaces only what an earlier audit wrote, and is unchanged."""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vitspur import buckets, files
from vitspur.errors import InputError, first_few
from vitspur.results import formats

log = logging.getLogger(__name__)

CONFIG = "config.json"
RESULTS = "results.json"
REPORT = "report.html"
BY_LABEL = "by_label"  # the audit of each label of a multi-label model
OUTPUTS = (
    CONFIG,
    RESULTS,
    REPORT,
    "predictions",
    "figures",
    "analyses",
    "folds.csv",
    "skipped_rows.csv",
    "images.csv",
    "cues.csv",
    BY_LABEL,
)
TRAINING_DATA = "training_data"
ORIGINAL = "original"  # the audit of the model as it came
OF_A_REPAIR = (*OUTPUTS, TRAINING_DATA, ORIGINAL)
# The user corrects it, and it then stays.
SLICES = "slices.csv"
# In the config: the digest of each other file.
WRITTEN = "sha256"


def checked(workdir: str | Path, inputs: Sequence[str], outputs: Sequence[str] = OUTPUTS) -> Path:
    """Returns the folder, unless writing there would replace one of the `inputs`, or anything but an audit's own."""
    if buckets.is_remote(buckets.locate(workdir)):
        raise InputError(f"--workdir: an audit is written to this machine, not to {workdir}. Name a folder.")
    folder = Path(workdir).expanduser()
    if folder.is_file():
        raise InputError(f"--workdir: {folder} is a file. Name a folder.")
    present = [folder / name for name in outputs if os.path.lexists(folder / name)]
    if present and not stored_config(folder) and not (folder / files.DRAFT / files.MOVING).exists():
        raise InputError(f"{folder} holds no audit, but already has {present[0].name}. Use another --workdir.")
    for given in filter(None, inputs):
        if any(Path(given).expanduser().resolve().is_relative_to(output.resolve()) for output in present):
            raise InputError(f"This audit would replace {given}, which it reads. Use another --workdir.")
    changed = [path.name for path in present if path.is_symlink()]
    changed += [name for name, is_intact in _own_files(folder, outputs).items() if not is_intact and name != SLICES]
    _refuse_to_replace(folder, changed)
    return folder


def first_free(
    name: Path, inputs: Sequence[str], is_same_audit: Callable[[Path], bool], outputs: Sequence[str] = OUTPUTS
) -> Path:
    """Returns the first of `name`, `name_2` and so on that holds nothing else than this very audit."""
    candidates = itertools.chain([name], (name.with_name(f"{name.name}_{number}") for number in itertools.count(2)))
    for folder in candidates:
        with contextlib.suppress(InputError):
            if not (checked(folder, inputs, outputs) / RESULTS).exists() or is_same_audit(folder):
                break
    if folder != name:
        log.warning("%s holds another audit, or files that have been changed, so this one goes to %s.", name, folder)
    return folder


def stored_config(folder: Path) -> dict[str, Any]:
    return formats.read_audit_config(folder / CONFIG)


@contextlib.contextmanager
def drafting(folder: Path, config: dict[str, Any], outputs: Sequence[str] = OUTPUTS) -> Iterator[Path]:
    """Yields a draft for all but the `config`, which gets the list of them."""
    with files.filling(folder, last=RESULTS, may_hold_files=True, flag="--workdir") as draft:
        yield draft
        intact = [name for name, is_intact in _own_files(folder, outputs).items() if is_intact]
        if (folder / SLICES).exists() and SLICES not in intact:
            (draft / SLICES).unlink(missing_ok=True)
        new = _files_below(draft)
        in_the_way = [name for name in new if name not in intact and _is_taken(folder, name)]
        _refuse_to_replace(folder, in_the_way)
        files.write_json(draft / CONFIG, config | {WRITTEN: {name: files.sha256(draft / name) for name in new}})
        # The results go first, as they mark a finished audit. The config stays to mark the folder until it is replaced.
        for name in sorted(intact, key=lambda name: name != RESULTS):
            (folder / name).unlink()
            for parent in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):  # It holds more.
                    (folder / parent).rmdir()


def _refuse_to_replace(folder: Path, names: Sequence[str]) -> None:
    if names:
        raise InputError(
            f"This audit would replace {first_few(names, 3)} in {folder}, which someone has changed or put there. "
            "Move that elsewhere, or use another --workdir."
        )


def _own_files(folder: Path, outputs: Sequence[str]) -> dict[str, bool]:
    """Returns the files that an earlier audit wrote there, and for each whether it is as it was."""
    digests = stored_config(folder).get(WRITTEN, {})
    listed = [name for name in _outputs_in(folder, outputs) if name in digests]
    return {name: not _is_linked(folder, name) and files.sha256(folder / name) == digests[name] for name in listed}


def _outputs_in(folder: Path, outputs: Sequence[str]) -> list[str]:
    """Looks only where an audit writes, as the folder may hold the data too."""
    present = [name for name in (*outputs, SLICES) if (folder / name).is_file()]
    for name in outputs:
        if not (folder / name).is_symlink():
            present += [f"{name}/{below}" for below in _files_below(folder / name)]
    return present


def _files_below(folder: Path) -> list[str]:
    return sorted(
        Path(place, name).relative_to(folder).as_posix() for place, _, names in os.walk(folder) for name in names
    )


def _is_linked(folder: Path, name: str) -> bool:
    return any((folder / part).is_symlink() for part in (Path(name), *Path(name).parents[:-1]))


def _is_taken(folder: Path, name: str) -> bool:
    return (folder / name).exists() or _is_linked(folder, name)
