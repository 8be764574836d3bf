"""A config sets the network, the loss and the optimiser. No weights or data are needed to tell how."""

from typing import Any

import numpy as np
import optax
from flax import traverse_util
from ml_collections import ConfigDict

from vitspur.config import is_function
from vitspur.errors import InputError
from vitspur.models import parts, zoo
from vitspur.training import optimizers
from vitspur.training.losses import Loss, OwnLoss
from vitspur.training.optimizers import NOTHING, Frozen

AGAINST_DIVERGENCE = "Lower train.learning_rate or set train.clip_norm, in a new --workdir."
# SGD's usual rates are above this. Under AdamW they soon undo a backbone's pretraining.
HIGH_ADAMW_RATE = 5e-4


def check(config: ConfigDict, network: zoo.Network) -> None:
    """Refuses the settings that cannot work with this network."""
    zoo.check_image_size(network, config.model.name, config.data.image_size)
    frozen(config, network)


def frozen(config: ConfigDict, network: zoo.Network) -> Frozen:
    """Returns the paths of the parameters that `train.freeze` names."""
    if not config.train.freeze:
        return NOTHING
    with_head = network.clone(num_classes=2)
    paths = traverse_util.flatten_dict(zoo.param_shapes(with_head, config.data.image_size), sep="/")
    named = parts.paths_in(network, [str(part) for part in config.train.freeze], paths)
    if "head" in config.train.freeze and config.model.head_init == "zeros":
        raise InputError("A frozen head of zeros passes no gradient on. Set model.head_init=uniform, or let it train.")
    if len(named) == len(paths):
        raise InputError("train.freeze names every part of the model, which leaves nothing to train.")
    return named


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
    return optimizers.SCHEDULES[train.schedule](train.learning_rate, train.warmup_steps, train.steps)


def optimizer(config: ConfigDict, frozen: Frozen = NOTHING) -> optax.GradientTransformation:
    train = config.train
    return optimizers.OPTIMIZERS[train.optimizer](schedule(config), train.clip_norm, train.weight_decay, frozen)


def loss(config: ConfigDict, counts: np.ndarray, shares: np.ndarray, own: OwnLoss | None = None) -> Loss:
    train = config.train
    if is_function(train.loss):
        return Loss("own", counts, shares, own=own, batch_size=train.batch_size)
    return Loss(train.loss, counts, shares, train.dro_step_size, train.dro_adjustment, train.logit_adjustment)


def attribute_from(config: ConfigDict, has_attribute: bool) -> list[str]:
    """Returns the splits whose attribute training reads. A loss of the user's own is given the groups, so it counts."""
    if not has_attribute:
        return []
    train = config.train
    splits = []
    if _goes_by_groups(config) or is_function(train.loss):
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
    sentences = []
    if not has_attribute and (_goes_by_groups(config) or train.select == "best_worst_group"):
        sentences.append("The data has no attribute, so the groups that training goes by are just the classes.")
    if train.loss == "group_dro" and train.sampler == "uniform":
        sentences.append(
            "GroupDRO was made for train.sampler=group_balanced. With uniform, a batch may lack small groups."
        )
    if train.optimizer == "adamw" and train.learning_rate > HIGH_ADAMW_RATE and not train.frozen:
        sentences.append(
            f"train.learning_rate is {train.learning_rate:g}, but AdamW fine-tunes at about 1e-5 to 3e-4. "
            "Lower it, or set train.optimizer=sgd."
        )
    return sentences


def _goes_by_groups(config: ConfigDict) -> bool:
    names = (config.train.loss, config.train.sampler)
    return any(name.startswith("group_") and not is_function(name) for name in names)
