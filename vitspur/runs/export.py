"""A finished run is exported as a model to take away."""

import dataclasses
import filecmp
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.data.formats.images import FULL_DEPTH
from vitspur.errors import InputError, suggest
from vitspur.repairs import sections
from vitspur.results.run_folder import RunFolder
from vitspur.runs import stored_model
from vitspur.weights import exported, google, naming
from vitspur.weights.further_formats import FORMATS
from vitspur.weights.pretrained import Pretrained


@dataclasses.dataclass(frozen=True)
class Export:
    description: dict[str, Any]
    notes: dict[Path, list[str]]  # for each format on request
    gains_and_costs: str = ""  # of its refitted head


def export(workdir: str | Path, output: str | Path, formats: Sequence[str] = (), trained_head: bool = False) -> Export:
    """Writes the run's model to `output`, which is new or empty, or holds this very model and gains formats."""
    folder = RunFolder(workdir)
    output = Path(output).expanduser()
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"--format cannot be {name!r}. {suggest(name, FORMATS)}")
    config, results = folder.finished()
    name = naming.shareable(config["model"]["name"])
    network = stored_model.network_of(config)
    if "npz" in formats and not google.supports(network):
        raise InputError(f"Google's .npz holds only ViT, DeiT or BiT, not {name}. Take npz out of --format.")
    if "transformers" in formats and not network.family.torch_names:
        raise InputError(f"transformers has no classifier that pools as {name} does. Take it out of --format.")

    model, head = stored_model.final(folder, trained_head)
    run = record_of(folder, model, head)
    described = exported.describe(model, name, run)
    same_model = exported.stored_description(output) == described
    with files.filling(output, last=exported.CONFIG, may_hold_files=same_model) as draft:
        exported.write(model, described, draft)
        notes = {}
        for kind in formats:
            place, write = FORMATS[kind]
            notes[output / place] = write(model, draft / place)
        _refuse_to_replace(draft, output)
    if 0 < model.bit_depth < FULL_DEPTH:
        for format_notes in notes.values():
            format_notes.append(
                f"It was trained on 16-bit images with {2**model.bit_depth - 1:,} as white. Scale yours alike."
            )
    return Export(described, notes, sections.gains_and_costs(results) if head else "")


def record_of(folder: RunFolder, model: Pretrained, refitted_head: str) -> dict[str, Any]:
    """Returns what an export's config says of the run that it came from."""
    config, results = folder.finished()
    provenance = config["provenance"]
    refit = {}
    if refitted_head:
        refit = {"refit": {"name": refitted_head, "method": results["refit"][refitted_head]["method"]}}
    return refit | {
        "step": results["step"],
        "selection": results["selection"],
        "precision": provenance["precision"],
        "notes": results["notes"],
        "data_fingerprint": provenance["data"]["fingerprint"],
        "safetensors_sha256": exported.digest(model),
        "vitspur": provenance["versions"]["vitspur"],
    }


def _refuse_to_replace(draft: Path, output: Path) -> None:
    """Refuses if a file of the earlier export has been changed, or if a link would lead the new one elsewhere."""
    for new in sorted(draft.rglob("*")):
        old = output / new.relative_to(draft)
        if old.is_symlink() or (old.is_file() and not filecmp.cmp(old, new, shallow=False)):
            raise InputError(f"--output: {old} is not as this export would write it. Move it, or name another folder.")
