"""What a config means for the network and the optimiser. No weights or data are needed to tell."""

from typing import Any

import optax
from ml_collections import ConfigDict

from vitspur.training import optimizer


def network_settings(config: ConfigDict) -> dict[str, Any]:
    """For `adapt.with_settings`. What is left out follows the weights file."""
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
    return optimizer.sgd(schedule(config), config.train.clip_norm)


def precrop_size(config: ConfigDict) -> int:
    """For `pipeline.train_batches`."""
    data = config.data
    return round(data.image_size * data.precrop_ratio) if data.augmentation == "random_crop" else 0
