"""The config files of timm and transformers are read here, in each layout that those libraries still take."""

import re
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.config import check_bit_depth
from vitspur.errors import InputError
from vitspur.models.zoo import Network

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
ADAPTER = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
MULTI_LABEL = "multi_label_classification"
# In the config of a folder that vitspur exported: the depth at which its run read 16-bit files.
BIT_DEPTH = "vitspur_bit_depth"
BILINEAR = 2  # Pillow's number for it
_HALVES = {"image_mean": 0.5, "image_std": 0.5, "resample": 3}
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_CROPPED = {"square": False, "do_center_crop": True, "crop_size": 224}
# What each of transformers' processors does where its file is silent. With `square`, one number is both sides.
PROCESSORS: dict[str, dict[str, Any]] = {
    "vit": _HALVES | {"square": True, "size": 224, "resample": 2},
    "siglip": _HALVES | {"square": False, "size": (224, 224)},
    "deit": _HALVES | _CROPPED | {"square": True, "size": 256},
    "convnext": _HALVES | {"square": False, "size": 384, "crop_pct": 224 / 256},
    **{kind: _HALVES | _CLIP | _CROPPED | {"size": 224} for kind in ("bit", "clip")},
    **{kind: _HALVES | _CROPPED | {"size": 256, "resample": 2} for kind in ("mobilenetv1", "mobilenetv2")},
}
BY_MODEL_TYPE = {
    **dict.fromkeys(("resnet", "convnextv2", "regnet"), "convnext"),
    **dict.fromkeys(("dinov2", "dinov2_with_registers"), "bit"),
    "swin": "vit",
}

# timm's architectures that compute as vitspur's families do. Others can have the very same tensors.
ARCHITECTURES = {
    "vit": r"(vit|deit)_[a-z]+(_patch\d+_\d+)?(_(in21k|dino|sam))?",
    "deit": r"deit_[a-z]+_distilled_patch\d+_\d+",
    "dinov2": r"vit_[a-z]+_patch14_dinov2|(vit|deit3?)_[a-z]+_patch\d+_\d+",
    "dinov2_with_registers": r"vit_[a-z]+_patch14_reg4_dinov2",
    "convnext": r"convnext_(tiny|small|base|x?large)",
    "bit": r"resnetv2_\d+(x\d)?_bit\w*",
    "resnet": r"resnet50",
}
# timm's arguments that only training heeds, or that the tensors' shapes are checked against.
CHECKED_OTHERWISE = re.compile(
    r"\w*drop\w*_rate|weight_init|fix_init|zero_init_last|init_values|num_classes|in_chans|img_size|patch_size|embed_dim"
    r"|depths?|dims|mlp_ratio|qkv_bias|layers|width_factor|dynamic_img_size|strict_img_size"
)


def config(folder: Path) -> dict[str, Any]:
    """Returns `config.json`, or nothing. timm's older, flat form becomes its newer one."""
    content = optional_json(folder / CONFIG)
    if "architecture" in content and not content.keys() & {"pretrained_cfg", "model_type"}:
        names = {"label_names": content["labels"]} if "labels" in content else {}
        content = content | names | {"pretrained_cfg": content}
    for key in ("pretrained_cfg", "model_args"):
        if not isinstance(content.get(key) or {}, dict):
            raise InputError(f"{folder / CONFIG} was written by neither transformers nor timm: {key} is no object.")
    return content


def processor(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Returns the file that transformers takes its image processor from, and the settings there."""
    if isinstance(nested := optional_json(folder / PROCESSOR).get("image_processor"), dict):
        return folder / PROCESSOR, nested
    return folder / PREPROCESSOR, optional_json(folder / PREPROCESSOR)


def processor_kind(written: dict[str, Any], model_type: str) -> str:
    named = written.get("image_processor_type") or written.get("feature_extractor_type") or ""
    return re.sub(
        "(imageprocessor|featureextractor).*|_", "", named.lower() or BY_MODEL_TYPE.get(model_type, model_type)
    )


def class_names(config: dict[str, Any]) -> Any:
    """Returns the names by each class's number as text, if the config has them in a list or an object."""
    names = (
        config.get("id2label") or config.get("label_names") or (config.get("pretrained_cfg") or {}).get("label_names")
    )
    return {str(number): name for number, name in enumerate(names)} if isinstance(names, list) else names or {}


def bit_depth(config: dict[str, Any], path: Path) -> int:
    depth = config.get(BIT_DEPTH, 0)
    check_bit_depth(depth, f"{path}: {BIT_DEPTH}")
    return int(depth)


def refuse_adapter(folder: Path) -> None:
    """Refuses weights with an adapter beside them. By themselves they are not the model that was trained."""
    adapters = sorted([*folder.glob(ADAPTER), *folder.glob("adapter_model.*")])
    if adapters:
        raise InputError(
            f"{adapters[0]} belongs to an adapter, such as LoRA. `audit` and `predict` apply one that has its "
            f"{ADAPTER}. For anything else, save the merged model: in peft, merge_and_unload."
        )


def single_label_problem(config: dict[str, Any], outputs: int, path: Path) -> str:
    """Returns why the model's outputs cannot be read as one class an image, or nothing."""
    problem = config.get("problem_type")
    is_binary = problem == MULTI_LABEL and outputs == 1
    if problem in (None, "single_label_classification") or is_binary:
        return ""
    return (
        f"{path} sets problem_type to {problem!r}, and `predict` here gives each image one class. Use `logits`, or "
        "for a multi-label model the command `vitspur predict`."
    )


def check_timm(network: Network, config: dict[str, Any], path: Path) -> None:
    """Refuses, by name, each setting under which timm would compute something else than the network does."""
    family = network.family
    arguments = config.get("model_args") or {}
    architecture = str(config.get("architecture", "")).partition(".")[0]
    ours = {"global_pool": "token" if family.has_attention else "avg", "num_heads": getattr(network, "num_heads", None)}
    given = [*arguments.items(), *((key, config[key]) for key in ours if key in config)]
    odd = [(key, value) for key, value in given if not CHECKED_OTHERWISE.fullmatch(key) and value != ours.get(key, ...)]
    if architecture and not re.fullmatch(ARCHITECTURES[family.name], architecture):
        odd.append(("architecture", architecture))
    for key, value in odd:
        has = f"this model has {ours[key]!r}" if ours.get(key) else "this model cannot follow that"
        raise InputError(
            f"{path} sets {key} to {value!r}, but {has}. Check model.name and model.weights. "
            "`vitspur audit` and `predict` can run the folder through timm."
        )


def unfollowed_framing(settings: dict[str, Any], kind: str, size: int) -> str:
    """Returns the settings of timm's, or of a processor of that `kind`, that ask for more than a bilinear squash."""
    settings = (PROCESSORS.get(kind, {}) if settings else {}) | settings
    stated = settings.get("size") or settings.get("input_size") or size
    sides = (
        [*stated.values()]
        if isinstance(stated, dict)
        else stated[-2:]
        if isinstance(stated, list | tuple)
        else [stated]
    )
    plain = {"crop_pct": 1, "crop_mode": "squash", "interpolation": "bilinear", "resample": BILINEAR, "do_resize": True}
    odd = {key: settings[key] for key, value in plain.items() if settings.get(key) not in (None, value)}
    known = ("do_resize", "do_rescale", "do_normalize", "do_convert_rgb")
    odd |= {key: value for key, value in settings.items() if key.startswith("do_") and value and key not in known}
    odd |= {"size": stated} if {*sides} - {None, size} or "shortest_edge" in str(stated) else {}
    return ", ".join(f"{key}={value}" for key, value in odd.items())


def optional_json(path: Path) -> dict[str, Any]:
    return files.read_json(path) if path.exists() else {}
