"""A finished run's model is read from its folder. That needs neither the data nor the pretrained weights."""

import dataclasses
from typing import Any

from vitspur.config import flatten
from vitspur.errors import InputError
from vitspur.models import shapes, zoo
from vitspur.repairs import head_files
from vitspur.results.run_folder import RunFolder
from vitspur.training import checkpoints
from vitspur.weights.pretrained import Pretrained


def final(folder: RunFolder, trained_head: bool = False) -> tuple[Pretrained, str]:
    """Returns the model that a run stands for, and the name of its refitted head if it has been repaired."""
    model = trained(folder)
    _, results = folder.finished()
    if trained_head or not results["refitted_head"]:
        return model, ""
    params = model.params | {"head": head_files.read_chosen(folder, results)._asdict()}
    return dataclasses.replace(model, params=params), results["refitted_head"]


def trained(folder: RunFolder) -> Pretrained:
    """Returns the checkpoint that the run's results are of."""
    config, results = folder.finished()
    provenance = config["provenance"]
    image_size = config["data"]["image_size"]
    network = network_of(config)
    return Pretrained(
        network,
        checkpoints.read_params(folder.checkpoints, results["step"], zoo.param_shapes(network, image_size)),
        image_size,
        zoo.Normalisation(**flatten(provenance["normalisation"])),
        tuple(provenance["data"]["classes"]),
        bit_depth=provenance["data"].get("bit_depth", 0),
    )


def network_of(stored_config: dict[str, Any]) -> zoo.Network:
    provenance = stored_config["provenance"]
    name = stored_config["model"]["name"]
    try:
        if name in zoo.MODELS:
            return zoo.MODELS[name].network.clone(**flatten(provenance["network"]))
        return shapes.build(provenance["architecture"], provenance["network"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The run's config.json does not describe its model, {name} ({error}).") from None
