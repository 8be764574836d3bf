"""A config sets the network, the loss and the optimiser. No weights or data are needed to tell how."""

from typing import Any

import numpy as np
import optax
from ml_collections import ConfigDict

from vitspur.training import optimizer
from vitspur.training.losses import Loss

AGAINST_DIVERGENCE = "Lower train.learning_rate or set train.clip_norm, in a new --workdir."


def network_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the fields for `adapt.with_settings`. What is left out follows the weights file."""
    settings = {"dropout_rate": config.model.dropout}
    if config.model.gelu != "auto":
        settings["gelu"] = config.model.gelu
    if config.model.weight_epsilon:
        settings["weight_epsilon"] = config.model.weight_epsilon
    return settings


def schedule(config: ConfigDict) -> optax.Schedule:
    train = config.train
    return optimizer.SCHEDULES[train.schedule](train.learning_rate, train.warmup_steps, train.steps)


def sgd(config: ConfigDict) -> optax.GradientTransformation:
    return optimizer.sgd(schedule(config), config.train.clip_norm, config.train.weight_decay)


def loss(config: ConfigDict, counts: np.ndarray, shares: np.ndarray) -> Loss:
    train = config.train
    return Loss(train.loss, counts, shares, train.dro_step_size, train.dro_adjustment, train.logit_adjustment)


def attribute_from(config: ConfigDict, has_attribute: bool) -> list[str]:
    """Returns the splits whose attribute training reads."""
    if not has_attribute:
        return []
    train = config.train
    splits = []
    if train.loss.startswith("group_") or train.sampler.startswith("group_"):
        splits.append("train")
    if train.select == "best_worst_group":
        splits.append("val")
    return splits


def precrop_size(config: ConfigDict) -> int:
    """Returns the size from which BiT's crop is cut, or 0 for any other augmentation."""
    data = config.data
    return round(data.image_size * data.precrop_ratio) if data.augmentation == "random_crop" else 0


def warnings(config: ConfigDict, has_attribute: bool) -> list[str]:
    train = config.train
    splits = []
    if not has_attribute and attribute_from(config, has_attribute=True):
        splits.append("The data has no attribute, so the groups that training goes by are just the classes.")
    if train.loss == "group_dro" and train.sampler == "uniform":
        splits.append(
            "GroupDRO was made for train.sampler=group_balanced. With uniform, a batch may lack small groups."
        )
    return splits
