"""Provenance records what went into a run, and how far that is from the paper."""

import dataclasses
import platform
from importlib import metadata
from typing import Any

from ml_collections import ConfigDict

import vitspur
from vitspur.config import EVALUATION_KEYS, MAY_CHANGE, OWN_FUNCTIONS, READER_OPTIONS, flatten
from vitspur.configs.common import paper_recipe
from vitspur.data.datasets import cmnist
from vitspur.data.store import Dataset
from vitspur.devices import hardware
from vitspur.errors import without_folders
from vitspur.models import shapes, zoo
from vitspur.weights.loading import Origin
from vitspur.weights.pretrained import Pretrained

LIBRARIES = (
    "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "clu", "tensorflow-datasets", "grain", "numpy", "pillow"
)  # fmt: skip
PAPERS_DATASETS = ("waterbirds", "celeba", "cmnist")
NOT_RECIPE = (
    "seed", "precision", "model.weights", "data.source", "train.epoch_curves", *EVALUATION_KEYS, *MAY_CHANGE,
    # These decide whether the data is the paper's.
    "data.drop_minority", "data.holdout", *(f"data.{name}" for name in READER_OPTIONS),
)  # fmt: skip


def describe(config: ConfigDict, dataset: Dataset, model: Pretrained, origin: Origin) -> dict[str, Any]:
    """Returns enough to rebuild the network around a checkpoint without the original files."""
    source = dataset.source
    return {
        "versions": {
            "vitspur": vitspur.__version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in LIBRARIES},
        },
        "devices": hardware.describe(),
        "precision": hardware.compute_dtype(config.precision),
        "data": {
            "fingerprint": dataset.fingerprint,
            "description": source.description,
            "official": source.official,
            "classes": source.classes,
            "attributes": source.attributes,
            **({"bit_depth": source.bit_depth} if source.bit_depth else {}),
        },
        "weights": dataclasses.asdict(origin),
        "architecture": type(model.network).__name__,
        "network": shapes.fields(model.network),
        "normalisation": dataclasses.asdict(model.normalisation),
    }


def recipe_differences(config: ConfigDict) -> list[str]:
    paper = flatten(paper_recipe(config.model.name, config.data.name))
    if not zoo.is_in_paper(config.model.name):
        return ["model.name"]
    spec = zoo.lookup(config.model.name)
    ignored = {*NOT_RECIPE, "model.weight_epsilon" if hasattr(spec.network, "gelu") else "model.gelu"}
    if paper["train.select"] == "last":  # Otherwise it decides which checkpoints can be chosen.
        ignored.add("train.eval_every")
    return [key for key, value in flatten(config).items() if value != paper[key] and key not in ignored]


def matches_paper(config: ConfigDict, provenance: dict[str, Any]) -> dict[str, bool]:
    return {
        "weights": provenance["weights"]["paper"],
        "data": provenance["data"]["official"] and not _has_four_colours(config),
        "recipe": not recipe_differences(config),
    }


def notes(config: ConfigDict, provenance: dict[str, Any]) -> list[str]:
    """Returns the lines that travel with every figure of the run."""
    paper = matches_paper(config, provenance)
    whose = "the paper's" if paper["weights"] else "not the paper's"
    recipe = "the paper's"
    if not zoo.is_in_paper(config.model.name):
        recipe = f"not the paper's, which has no {without_folders(config.model.name)}"
    elif not paper["recipe"]:
        recipe = f"not the paper's (differs in {', '.join(recipe_differences(config))})"
    weights = without_folders(provenance["weights"]["source"])
    data = provenance["data"]["description"]
    if provenance["weights"].get("stands_in_for"):
        weights = f"the hub's copy of Google's file, {weights}"
    if _has_four_colours(config) and cmnist.FOUR_COLOURS not in data:
        data += cmnist.FOUR_COLOURS
    own = [f"Own {OWN_FUNCTIONS[key]}: {record['name']}." for key, record in provenance.get("functions", {}).items()]
    if config.data.name not in PAPERS_DATASETS:
        return [f"Weights: {weights}.", f"Data: {data}.", *own]
    return [f"Weights: {weights}, {whose}.", f"Data: {data}.", f"Recipe: {recipe}.", *own]


def labels(config: ConfigDict, provenance: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys of the results that say what the run is. Stored results get them afresh too."""
    return {"paper": matches_paper(config, provenance), "notes": notes(config, provenance)}


def _has_four_colours(config: ConfigDict) -> bool:
    return bool(config.data.name == "cmnist" and config.data.test_colours != "paper")
