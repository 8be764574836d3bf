"""Each refitted head is stored with how it was fitted, and on which splits and attributes."""

from typing import Any

from ml_collections import ConfigDict

from vitspur.analysis import refit
from vitspur.data.probes.relabelling import Relabelling
from vitspur.data.store import Dataset
from vitspur.repair import recipes
from vitspur.training import recipe

KINDS = {"dfr": "DFR", "ridge": "Ridge regression", "afr": "AFR"}


def of_one_split(
    config: ConfigDict, dataset: Dataset, method: refit.Method, table: Relabelling | None
) -> dict[str, Any]:
    has_attribute = dataset.source.has_attribute
    by_group, own = method.by_group and bool(has_attribute or table), "val" if method.kind == "afr" else method.split
    used = {*recipe.attribute_from(config, has_attribute), *[own] * by_group}
    if method.kind == "afr":
        how = f"on the withheld training images, and tuned on validation's worst {'group' if by_group else 'class'}"
    else:
        split = "validation" if method.split == "val" else "training"
        how = f"on the {split} split, with the {'groups' if by_group else 'classes'} weighing the same"
    sentences = [f"{KINDS[method.kind]}, fitted {how}."]
    if table:
        sentences.append(f"It is {'fitted and ' * by_group}cross-validated on the groups of {table.description}.")
    if method.split != "train":
        sentences.append("Validation is no longer held out.")
    return {
        "method": " ".join(sentences),
        "fitted_on": method.split,
        "attribute_from": sorted(used),
        "val_held_out": method.split == "train" and config.train.select == "last",
    }


def of_pooled(config: ConfigDict, dataset: Dataset, name: str) -> dict[str, Any]:
    used = {*recipe.attribute_from(config, dataset.source.has_attribute), *["train", "val"] * (name == "ridge_all")}
    return {
        "method": f"Ridge regression, fitted on the training and validation splits, {recipes.HOW[name]}. "
        "Validation is no longer held out.",
        "fitted_on": "train and val",
        "attribute_from": sorted(used),
        "val_held_out": False,
    }
