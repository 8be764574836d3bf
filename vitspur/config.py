"""This module holds every config key's default and checks. The paper's recipes are in `configs/common.py`."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference

from vitspur.errors import InputError, suggest

ANALYSES = ("consistency", "masked_attention", "rollout", "ood")
# `_class` weighs classes instead of groups; `_train` fits on the training split instead of validation.
REFIT_METHODS = (
    "dfr", "dfr_train", "dfr_class", "dfr_class_train",
    "ridge", "ridge_train", "ridge_class", "ridge_class_train",
    "afr",
)  # fmt: skip
# These are fitted on training and validation together. All but the first need no attribute.
POOLED_METHODS = (
    "ridge_all",
    "swap",
    "transplant",
    "graft",
    "weights",
    "groups",
    "groups_val",
    "words",
    "xrm",
    "combined",
)
INTERVENTIONS = ("background", "concepts", "properties", "names", "suspects", "occlusion")
AFR_HOLDOUT = 0.2

CHOICES: dict[str, tuple[str, ...]] = {
    "precision": ("auto", "bfloat16", "float32"),
    "model.gelu": ("auto", "erf", "tanh"),
    "model.head_init": ("zeros", "uniform"),
    "data.augmentation": ("random_resized_crop", "random_crop", "none"),
    "data.cropping": ("auto", "device", "threads", "processes"),
    "data.split": ("auto", "official", "seeded"),
    "data.test_colours": ("all", "paper"),
    "data.skip": ("unreadable", "repeated", "unlabelled"),
    "train.optimizer": ("sgd", "adamw"),
    "train.schedule": ("cosine", "staircase"),
    "train.select": ("last", "best_average", "best_worst_group"),
    "train.loss": (
        "erm",
        "group_dro",
        "group_weighted",
        "class_weighted",
        "group_logit_adjusted",
        "class_logit_adjusted",
    ),
    "train.sampler": ("uniform", "group_balanced", "class_balanced", "group_subsampled", "class_subsampled", "jtt"),
    "refit.method": ("none", "best", *REFIT_METHODS, *POOLED_METHODS),
    "eval.interventions": INTERVENTIONS,
    "eval.slices": ("auto", "on", "off"),
    "eval.splits": ("train", "val", "test"),
    "eval.analyses": ANALYSES,
    "eval.attention_metric": ("chebyshev", "euclidean"),
}

# These may also name a function of the user's, as `file.py:name`. One that was given in Python is `<python>:name`.
OWN_FUNCTIONS = {"train.loss": "loss", "data.augmentation": "augmentation"}
GIVEN_IN_PYTHON = "<python>"

# Both ends are allowed.
RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**31 - 1),
    "model.dropout": (0, 0.99),
    "model.weight_epsilon": (0, 1),
    "data.image_size": (1, 2048),
    "data.precrop_ratio": (1, 4),
    "data.split_seed": (0, 2**31 - 1),
    "data.val_share": (0, 0.9),
    "data.test_share": (0, 0.9),
    "data.drop_minority": (0, 1),
    "data.holdout": (0, 0.9),
    "data.bins": (0, 100),
    "train.steps": (1, 10_000_000),
    "train.warmup_steps": (0, 10_000_000),
    "train.batch_size": (1, 65_536),
    "train.micro_batch_size": (0, 65_536),
    "train.learning_rate": (0, math.inf),
    "train.clip_norm": (0, math.inf),
    "train.weight_decay": (0, math.inf),
    "train.dro_step_size": (0, 100),
    "train.dro_adjustment": (0, 100),
    "train.logit_adjustment": (0, 100),
    "train.jtt_steps": (0, 10_000_000),
    "train.jtt_copies": (0, 1000),
    "train.eval_every": (0, math.inf),
    "train.checkpoint_every": (0, math.inf),
    "eval.batch_size": (0, 65_536),
    "eval.attention_distances": (0, 2048),
    "eval.recolourings": (1, 20),
    "eval.threshold": (0, 1),
    "eval.sample": (20, 2000),
    "refit.sample": (20, 100_000),
    "train.swap": (0, 1),
    "eval.feature_bank": (1, 1_000_000),
}

# The keys under `data.` that say how to read a dataset. Each reader takes those that apply to it.
READER_OPTIONS: dict[str, Any] = {
    "path_column": "",
    "label_column": "",
    "attribute_column": "",
    "split_column": "",
    "image_folder": "",
    "split": "auto",
    "split_seed": 0,
    "val_share": 0.2,
    "test_share": 0.2,
    "correct_labels": False,
    "test_colours": "paper",
    "unit_column": "",
    "keep": "",
    "label_map": "",
    "skip": (),
    "bins": 4,
    "join_copies": True,
    "infer_layout": True,
}

# The keys that say how a trained model is examined or given another head, and have no say in its training.
ANALYSIS_OPTIONS: dict[str, Any] = {
    "data.pairs": "",
    "data.ood": "",
    "data.masks": "",
    "eval.analyses": ANALYSES,
    "eval.attention_distances": (),
    "eval.attention_metric": "chebyshev",
    "eval.recolourings": 20,
    "eval.feature_bank": 10_000,
    "eval.slices": "auto",
    "eval.attributes": "",
    "eval.unit_column": "",
    "eval.positive_class": "",
    "eval.threshold": 0.0,
    "eval.interventions": (),
    "eval.sample": 200,
    "eval.words": "",
    "eval.mask_weights": "",
    "eval.word_weights": "",
    "refit.method": "none",
    "refit.sample": 2000,
    "refit.groups": "",
}
EVALUATION_KEYS = ("eval.splits", *ANALYSIS_OPTIONS)
# These change how the work is done, not its result.
MAY_CHANGE = (
    "train.micro_batch_size",
    "train.checkpoint_every",
    "train.shard_weights",
    "eval.batch_size",
    "data.cropping",
)
# These are compared by what they point at, so files may move.
CHECK_PATHS = ("data.pairs", "data.ood", "data.masks", "refit.groups")
DATA_PATHS = ("data.source", "data.image_folder", *CHECK_PATHS)
BY_CONTENT = (*DATA_PATHS, "model.weights")


def defaults() -> ConfigDict:
    """Returns every key with its default. docs/training.md explains them."""
    sections: dict[str, Any] = {
        "model": {
            "name": "vit_b16",
            "weights": "",
            "dropout": 0.0,
            "head_init": "zeros",
            "gelu": "auto",
            "weight_epsilon": 0.0,
        },
        "data": {
            "name": "waterbirds",
            "source": "",
            "image_size": 224,
            "augmentation": "random_resized_crop",
            "precrop_ratio": 512 / 480,
            "bit_depth": 0,
            "cropping": "auto",
            "reduce_photographs": True,
            "drop_minority": 0.0,
            "holdout": 0.0,
            **READER_OPTIONS,
        },
        "train": {
            "steps": 1000,
            "warmup_steps": 0,
            "batch_size": 512,
            "micro_batch_size": 0,
            "optimizer": "sgd",
            "learning_rate": 0.03,
            "schedule": "cosine",
            "clip_norm": 1.0,
            "weight_decay": 0.0,
            "select": "last",
            "eval_every": 100,
            "checkpoint_every": 100,
            "epoch_curves": False,
            "shard_weights": False,
            "frozen": False,
            "freeze": (),
            "loss": "erm",
            "sampler": "uniform",
            "swap": 0.0,
            "dro_step_size": 0.01,
            "dro_adjustment": 0.0,
            "logit_adjustment": 1.0,
            "jtt_steps": 0,
            "jtt_copies": 0,
        },
        "eval": {"splits": ("val", "test"), "batch_size": 0},
        "refit": {},
    }
    for key, value in ANALYSIS_OPTIONS.items():
        section, name = key.split(".")
        sections[section][name] = value
    return ConfigDict({"seed": 0, "precision": "auto", **sections}).lock()


def set_schedule(config: ConfigDict, steps: int, warmup_steps: int) -> None:
    """Sets both, such that the warm-up keeps its share when `train.steps` is overridden."""
    config.train.steps = steps
    config.train.warmup_steps = config.train.get_ref("steps") * warmup_steps // steps


class _Derived(FieldReference):
    def __init__(self, kind: type, function: Callable[..., Any], inputs: list[FieldReference]) -> None:
        super().__init__(None, field_type=kind)
        self._rule = function, inputs

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # It restores only its own fields.
        self._rule = state["_rule"]

    def get(self) -> Any:
        function, inputs = self._rule
        return function(*(each.get() for each in inputs))


def derive(config: ConfigDict, key: str, function: Callable[..., Any], *inputs: str) -> None:
    """Makes a key follow a function of other keys, until it is set itself."""

    def reference(dotted: str) -> FieldReference:
        section, name = dotted.split(".")
        found: FieldReference = config[section].get_ref(name)
        return found

    kind = type(_default_values()[key])
    reference(key).set(_Derived(kind, function, [reference(each) for each in inputs]))


def flatten(settings: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns values by dotted key. Lists, which is what JSON makes of tuples, become tuples."""

    def walk(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, ConfigDict | Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", tuple(value) if isinstance(value, list) else value

    return dict(walk(settings, ""))


def complete(config: ConfigDict) -> None:
    """Gives each key that the config leaves out its default."""
    with config.unlocked():
        for name, default in defaults().items():
            if name not in config:
                config[name] = default
            elif isinstance(default, ConfigDict):
                if not isinstance(config[name], ConfigDict):
                    raise InputError(f"{name} is {config[name]!r}, but must be a section of keys.")
                config[name].update({key: value for key, value in default.items() if key not in config[name]})


def update(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Completes the config, and sets dotted keys. Their types are left to `validate`."""
    complete(config)
    with config.ignore_type():
        for key, value in values.items():
            check_key(key)
            config.update_from_flattened_dict({key: value})


def check_key(key: str) -> None:
    known = _default_values()
    if key not in known:
        misplaced = [name for name in known if name.endswith("." + key.rpartition(".")[2])]
        hint = f"Did you mean {'? Or '.join(sorted(misplaced, reverse=True))}?" if misplaced else suggest(key, known)
        raise InputError(f"There is no config key {key}. {hint}")


def validate(config: ConfigDict) -> None:
    """Refuses settings that cannot work with any model or data. Fills in AFR's holdout."""
    values = flatten(config)
    expected = _default_values()
    for key in values:
        check_key(key)
    for key, default in expected.items():
        if type(values[key]) not in ((int, float) if isinstance(default, float) else (type(default),)):
            raise InputError(f"{key} is {values[key]!r}, but must be of type {type(default).__name__}.")
    if any(type(distance) is not int for distance in config.eval.attention_distances):
        raise InputError(f"eval.attention_distances is {config.eval.attention_distances}, but must be whole numbers.")
    for key, choices in CHOICES.items():
        for value in _items(values[key]):
            if value not in choices and not (key in OWN_FUNCTIONS and is_function(value)):
                or_own = " A function of your own is written file.py:name." if key in OWN_FUNCTIONS else ""
                raise InputError(f"{key} cannot be {value!r}. {suggest(str(value), choices)}{or_own}")
    for key, (low, high) in RANGES.items():
        if not all(low <= value <= high and value < math.inf for value in _items(values[key])):
            allowed = f"finite and at least {low}" if high == math.inf else f"from {low} to {high:,}"
            raise InputError(f"{key} is {values[key]}, but must be {allowed}.")

    check_bit_depth(config.data.bit_depth, "data.bit_depth")
    if config.data.val_share + config.data.test_share >= 1:
        raise InputError("data.val_share and data.test_share leave nothing to train on. Lower them.")
    train = config.train
    if train.warmup_steps > train.steps:
        raise InputError(f"train.warmup_steps ({train.warmup_steps}) exceeds train.steps ({train.steps}). Lower it.")
    if train.select != "last" and not train.eval_every:
        raise InputError(f"train.select={train.select} chooses on validation, so train.eval_every cannot be 0.")
    if train.swap and train.frozen:
        raise InputError("train.swap is for a full fine-tune. With train.frozen, take refit.method=swap instead.")
    if train.frozen and train.freeze:
        raise InputError(
            "train.freeze is for a fine-tune: train.frozen already trains the head alone. Set one of them."
        )
    if train.frozen and is_function(config.data.augmentation):
        raise InputError("With train.frozen, features are computed once, so an augmentation of your own would not run.")
    if config.refit.groups and config.refit.method == "none":
        raise InputError("refit.groups is set, but refit.method is none. Name a method, such as ridge.")
    if config.refit.method == "afr" and not config.data.holdout:
        config.data.holdout = AFR_HOLDOUT


def is_function(value: str) -> bool:
    return value.rpartition(":")[0].endswith((".py", GIVEN_IN_PYTHON))


def check_bit_depth(bits: int, key: str) -> None:
    if bits not in (0, *range(8, 17)):
        raise InputError(f"{key} is {bits!r}, but must be from 8 to 16.")


@functools.cache
def _default_values() -> Mapping[str, Any]:
    return flatten(defaults())


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
