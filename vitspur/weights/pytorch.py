"""timm and transformers save weights as `model.safetensors`, with a `config.json` beside it."""

import dataclasses
import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from vitspur.errors import InputError
from vitspur.models.zoo import ModelSpec, Network
from vitspur.weights import adapt, pretrained, stated, torch_layout
from vitspur.weights.pretrained import Pretrained, Tensors

log = logging.getLogger(__name__)

GELU_FORMS = {"gelu": "erf", "gelu_python": "erf", "gelu_new": "tanh", "gelu_fast": "tanh", "gelu_pytorch_tanh": "tanh"}
# In the config of a BiT that vitspur rescaled to suit transformers' fixed epsilon: the one that it had.
ORIGINAL_EPSILON = "vitspur_weight_epsilon"
# Tensors that have no part in classifying. The pooler is Google's `pre_logits`.
UNUSED = re.compile(r"((vit|deit)\.)?pooler\..*|(.*\.)?(mask_token|num_batches_tracked)")


def read(path: Path, spec: ModelSpec, as_stated: bool = True, lenient: bool = False) -> Pretrained:
    """Returns the model. Without `as_stated`, its class names and its preprocessing are left to the caller."""
    tensors = pretrained.read_safetensors(path, skip=UNUSED)
    config_path = path.with_name(stated.CONFIG)
    config = stated.optional_json(config_path) if lenient else stated.config(path.parent)
    _check_settings(spec.network, config, config_path)
    from_transformers = _is_of_transformers(tensors)
    if not (from_transformers or lenient):
        stated.check_timm(spec.network, config, config_path)
    if config.get("auto_map") and not lenient:
        raise InputError(f"{config_path} sets auto_map: the model has code of its own, which is never run.")
    model = (_from_transformers if from_transformers else _from_timm)(path, tensors, config, spec)
    if not as_stated:
        return model

    if not lenient:
        stated.refuse_adapter(path.parent)
    model = (
        as_transformers_states(model, path, config, lenient)
        if from_transformers
        else _as_timm_states(model, path, config)
    )
    if model.normalisation != spec.normalisation:
        mean, std = dataclasses.astuple(model.normalisation)
        log.info("Normalising with mean %s and deviation %s, as these weights' own config says.", mean, std)
    return model


def as_stored(model: Pretrained, keys: Collection[str], stored: Collection[str], config: dict[str, Any]) -> Tensors:
    """Returns these parameters under the names, and in the layout, of the `stored` tensors that they were read from."""
    family = model.network.family
    names = torch_layout.timm_names(model.network)
    if _is_of_transformers(stored):
        is_classifier = any(key.startswith(f"{family.name}.") for key in stored)
        names = torch_layout.transformers_names(model.network, is_classifier)
        if family.name == "bit" and ORIGINAL_EPSILON in config:
            model = adapt.rescaled_for_epsilon(model, family.arithmetic["transformers"]["weight_epsilon"])
    params = pretrained.flat_params(model)
    return torch_layout.to_torch({key: params[key] for key in keys}, names)


def _is_of_transformers(keys: Collection[str]) -> bool:
    return any(re.search(r"embeddings\.|embedder\.", key) for key in keys)


def _check_settings(network: Network, config: dict[str, Any], path: Path) -> None:
    expected = {"model_type": network.family.name, **network.family.fixed_settings(network)}
    if config.get("model_type") == "timm_wrapper":
        expected = {}
    for key, value in {**expected, **network.family.timm_settings}.items():
        if config.get(key, value) != value:
            raise InputError(
                f"{path} sets {key} to {config[key]!r}, but this model has {value!r}. "
                "Check model.name and model.weights."
            )


def _from_timm(path: Path, tensors: Tensors, config: dict[str, Any], spec: ModelSpec) -> Pretrained:
    network = spec.network.clone(**spec.network.family.arithmetic.get("timm", {}))
    if (head := tensors.get("head.fc.weight")) is not None and head.shape[2:] == (1, 1):  # BiT's is a convolution.
        tensors["head.fc.weight"] = head[:, :, 0, 0]
    architecture = str(config.get("architecture"))
    if ("deit3" in architecture or "reg4" in architecture) and tensors.get("pos_embed", np.empty(0)).ndim == 3:
        # Their class token has no position.
        tensors["pos_embed"] = np.pad(tensors["pos_embed"], ((0, 0), (1, 0), (0, 0)))
    return _assemble(path, tensors, torch_layout.timm_names(network), dataclasses.replace(spec, network=network))


def _as_timm_states(model: Pretrained, path: Path, config: dict[str, Any]) -> Pretrained:
    settings = config.get("pretrained_cfg") or {}
    model = _as_stated(
        model, path, config, settings.get("mean"), settings.get("std"), settings.get("input_size", [0])[-1]
    )
    return dataclasses.replace(
        model, unfollowed=stated.unfollowed_framing(settings, "", model.usual_size or model.image_size)
    )


def _from_transformers(path: Path, tensors: Tensors, config: dict[str, Any], spec: ModelSpec) -> Pretrained:
    network = spec.network.clone(**spec.network.family.arithmetic.get("transformers", {}))
    kind = spec.network.family.name
    if network.family.has_attention:
        network = _as_transformers_computes(network, config, path.with_name("config.json"))
    elif kind == "convnext":
        network = network.clone(norm_epsilon=float(config.get("layer_norm_eps", getattr(network, "norm_epsilon", 0))))
    if kind.startswith("dinov2") and not getattr(network, "pool_patches", False):
        _keep_the_class_tokens_head(tensors, path)
    names = torch_layout.transformers_names(network, classifier=any(key.startswith(f"{kind}.") for key in tensors))
    model = _assemble(path, tensors, names, dataclasses.replace(spec, network=network))
    if kind == "bit" and ORIGINAL_EPSILON in config:
        model = adapt.rescaled_for_epsilon(model, float(config[ORIGINAL_EPSILON]))
    return model


def as_transformers_states(model: Pretrained, path: Path, config: dict[str, Any], lenient: bool = False) -> Pretrained:
    file, written = stated.processor(path.parent)
    kind = stated.processor_kind(written, model.network.family.name)
    if lenient:
        written = stated.optional_json(file.with_name(stated.PREPROCESSOR))
    usual = stated.PROCESSORS.get(kind, {}) if written and not lenient else {}
    settings = _checked_scale(file, {key: usual.get(key) for key in ("image_mean", "image_std")} | written)
    size = settings.get("crop_size") or settings.get("size") or 0
    size = (
        size
        if isinstance(size, int)
        else size[0]
        if isinstance(size, list)
        else size.get("height") or size.get("shortest_edge", 0)
    )
    model = _as_stated(model, path, config, settings["image_mean"], settings["image_std"], size)
    return dataclasses.replace(
        model, unfollowed=stated.unfollowed_framing(written, kind, model.usual_size or model.image_size)
    )


def _assemble(path: Path, tensors: Tensors, names: dict[str, str], spec: ModelSpec) -> Pretrained:
    if spec.network.family.name == "deit":
        _as_with_one_register(tensors, names, path)
    network = spec.network.clone(num_classes=pretrained.length(tensors, names["head"] + ".bias"))
    size = spec.image_size
    if network.family.has_attention:
        size = pretrained.stored_image_size(network, tensors, names[pretrained.POSITIONS])
    params = torch_layout.from_torch(path, tensors, names, pretrained.flat_shapes(network, size))
    return Pretrained(network, traverse_util.unflatten_dict(params, sep="/"), size, spec.normalisation)


def _as_with_one_register(tensors: Tensors, names: dict[str, str], path: Path) -> None:
    """Adds the distillation token's position to the token itself, and drops a pair of heads, one of which reads it."""
    positions = tensors.get(names[pretrained.POSITIONS], np.empty(0))
    token = tensors.get(names["registers"], np.empty(0))
    if positions.ndim == 3 and token.shape == positions[:, 1:2].shape:  # Else the check of the tensors will object.
        tensors[names["registers"]] = token + positions[:, 1:2]
        tensors[names[pretrained.POSITIONS]] = np.delete(positions, 1, axis=1)
    if any(key.startswith(("head_dist.", "distillation_classifier.")) for key in tensors):
        log.warning("Leaving out the heads of %s: one reads the distillation token, and vitspur's heads do not.", path)
        for key in [key for key in tensors if re.match(r"(head(_dist)?|\w+_classifier)\.", key)]:
            del tensors[key]


def _as_stated(model: Pretrained, path: Path, config: dict[str, Any], mean: Any, std: Any, size: int) -> Pretrained:
    labels = stated.class_names(config)
    usual = model.normalisation
    if not isinstance(labels, dict):
        raise InputError(f"{path.with_name(stated.CONFIG)} must name its classes in a list, or by their numbers.")
    return dataclasses.replace(
        model,
        folder=path.parent,
        bit_depth=stated.bit_depth(config, path.with_name(stated.CONFIG)),
        class_names=tuple(str(labels.get(str(index), index)) for index in range(model.network.num_classes)),
        normalisation=pretrained.normalisation(
            path.parent, usual.mean if mean is None else mean, usual.std if std is None else std
        ),
        # A ViT runs at the size of its position grid. DINOv2's is far larger than the size that it is used at.
        usual_size=0 if model.network.family.runs_at_its_grid else size,
    )


def _keep_the_class_tokens_head(tensors: Tensors, path: Path) -> None:
    """Keeps the class token's half of transformers' DINOv2 head, or drops a head that reads the patches too."""
    if (head := tensors.get("classifier.weight")) is None:
        return
    half = head.shape[-1] // 2
    tensors["classifier.weight"] = head[..., :half]
    if head[..., half:].any():
        log.warning("Leaving out the head of %s: it reads the patch tokens, and vitspur's heads do not.", path)
        del tensors["classifier.weight"]
        tensors.pop("classifier.bias", None)


def _checked_scale(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    if not math.isclose(factor, 1 / 255, rel_tol=1e-4):
        raise InputError(f"{path} scales pixels by {factor}, and vitspur by 1/255 only. Check model.weights.")
    # The file lists a mean and a deviation even if they are not used.
    return settings if settings.get("do_normalize", True) else settings | {"image_mean": [0], "image_std": [1]}


def _as_transformers_computes(network: Any, config: dict[str, Any], path: Path) -> Network:
    epsilon = network.norm_epsilon
    if not config:
        log.warning("There is no %s, so transformers' defaults apply: erf GELU, LayerNorm epsilon %g.", path, epsilon)
    activation = config.get("hidden_act", "gelu")
    if activation not in GELU_FORMS:
        raise InputError(f"{path} sets hidden_act to {activation!r}. Only GELU is supported.")
    # No tensor's shape reveals it.
    heads = config.get("num_attention_heads", network.num_heads)
    if heads != network.num_heads:
        raise InputError(
            f"{path} has {heads} attention heads, not {network.num_heads}. Check model.name and model.weights."
        )
    return network.clone(gelu=GELU_FORMS[activation], norm_epsilon=float(config.get("layer_norm_eps", epsilon)))
