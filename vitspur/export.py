"""A finished run is exported as a model to take away."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.config import flatten
from vitspur.data.formats.images import FULL_DEPTH
from vitspur.errors import InputError, suggest
from vitspur.models import zoo
from vitspur.repair import refitting, sections
from vitspur.training import checkpoints
from vitspur.weights import exported, for_jax, for_transformers, google
from vitspur.weights.pretrained import Pretrained
from vitspur.workdir.folder import RunFolder

# The formats on request: where each goes in the export's folder, and what writes it.
FORMATS: dict[str, tuple[str, Callable[[Pretrained, Path], list[str]]]] = {
    "npz": ("model.npz", google.write),
    "transformers": ("transformers", for_transformers.write),
    "jax": ("model.jax", for_jax.write),
}


@dataclasses.dataclass(frozen=True)
class Export:
    description: dict[str, Any]
    notes: dict[Path, list[str]]  # for each format on request
    gains_and_costs: str = ""  # of its refitted head


def export(workdir: str | Path, output: str | Path, formats: Sequence[str] = (), trained_head: bool = False) -> Export:
    """Writes the run's model to `output`, which is new or empty, or holds this very model and gains formats."""
    folder, output = RunFolder(workdir), Path(output).expanduser()
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"--format cannot be {name!r}. {suggest(name, FORMATS)}")
    config, results = folder.finished()
    name, provenance = config["model"]["name"], config["provenance"]
    if "npz" in formats and not google.supports(zoo.lookup(name).network):
        raise InputError(f"Google's .npz holds only ViT, DeiT or BiT, not {name}. Take npz out of --format.")
    if "transformers" in formats and not zoo.lookup(name).network.family.torch_names:
        raise InputError(f"transformers has no classifier that pools as {name} does. Take it out of --format.")

    model, refit = scored_model(folder), {}
    if (head := results.get("refitted_head")) and not trained_head:
        params = model.params | {"head": refitting.stored_head(folder, results)._asdict()}
        model = dataclasses.replace(model, params=params)
        refit = {"refit": {"name": head, "method": results["refit"][head]["method"]}}
    run = refit | {
        "step": results["step"],
        "selection": results["selection"],
        "precision": provenance["precision"],
        "notes": results["notes"],
        "data_fingerprint": provenance["data"]["fingerprint"],
        "safetensors_sha256": exported.digest(model),
        "vitspur": provenance["versions"]["vitspur"],
    }
    described = exported.describe(model, name, run)
    same_model = exported.stored_description(output) == described
    with files.filling(output, last=exported.CONFIG, may_hold_files=same_model) as draft:
        exported.write(model, described, draft)
        notes = {output / FORMATS[kind][0]: FORMATS[kind][1](model, draft / FORMATS[kind][0]) for kind in formats}
    for told in notes.values() if "bit_depth" in described else ():
        told.append(f"It was trained on 16-bit images with {2**model.bit_depth - 1:,} as white. Scale yours alike.")
    return Export(described, notes, sections.gains_and_costs(results) if refit else "")


def scored_model(folder: RunFolder) -> Pretrained:
    """Returns the checkpoint that the run's results are of. It needs neither the data nor the pretrained weights."""
    config, results = folder.finished()
    provenance = config["provenance"]
    network = zoo.lookup(config["model"]["name"]).network.clone(**flatten(provenance["network"]))
    return Pretrained(
        network,
        checkpoints.read_params(
            folder.checkpoints, results["step"], zoo.param_shapes(network, config["data"]["image_size"])
        ),
        config["data"]["image_size"],
        zoo.Normalisation(**flatten(provenance["normalisation"])),
        tuple(provenance["data"]["classes"]),
        bit_depth=provenance["data"].get("bit_depth", FULL_DEPTH),
    )
