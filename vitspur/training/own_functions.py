"""A loss and an augmentation of the user's own are loaded, tried out before any training, and recorded."""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from vitspur import user_code
from vitspur.config import GIVEN_IN_PYTHON, flatten, is_function
from vitspur.data.crops import Augmentation, augmented
from vitspur.data.records import Source
from vitspur.errors import InputError, first_line, without_folders
from vitspur.results.function_records import FunctionRecord
from vitspur.training.losses import OwnLoss

TRIAL_EXAMPLES = 256
TRIAL_DRAWS = 64
TRIAL_IMAGE = (320, 384, 3)


@dataclasses.dataclass(frozen=True)
class OwnFunctions:
    loss: OwnLoss | None = None
    augmentation: Augmentation | None = None


def setting_for(function: Callable[..., Any]) -> str:
    """Returns what a config holds in place of a function that was given in Python."""
    inner = _unwrapped(function)
    return f"{GIVEN_IN_PYTHON}:{inner.__name__}"


def load(config: ConfigDict, given: OwnFunctions | None = None) -> OwnFunctions:
    given = given or OwnFunctions()
    return OwnFunctions(
        loss=given.loss or _named(config, "train.loss"),
        augmentation=given.augmentation or _named(config, "data.augmentation"),
    )


def records(functions: OwnFunctions, config: ConfigDict, source: Source) -> dict[str, FunctionRecord]:
    """Returns the records by config key. It refuses a function that could not be trained with."""
    made = {}
    if functions.loss:
        outputs = _try_loss(functions.loss, len(source.classes), len(source.attributes), config.train.batch_size)
        made["train.loss"] = _record(functions.loss, config.train.loss, outputs)
    if functions.augmentation:
        outputs = _try_augmentation(functions.augmentation, config.data.image_size)
        made["data.augmentation"] = _record(functions.augmentation, config.data.augmentation, outputs)
    return made


def _named(config: ConfigDict, key: str) -> Callable[..., Any] | None:
    value = flatten(config)[key]
    if not is_function(value):
        return None
    file, _, name = value.rpartition(":")
    if file == GIVEN_IN_PYTHON:
        raise InputError(f"{key} stands for {name}, a function given to vitspur.train. Give it again, or file.py:name.")
    return user_code.function(Path(file).expanduser(), name, key)


def _record(function: Callable[..., Any], setting: str, outputs: list[float]) -> FunctionRecord:
    try:
        source = textwrap.dedent(inspect.getsource(_unwrapped(function)))
    except (OSError, TypeError):
        source = ""
    name = without_folders(setting).removeprefix(f"{GIVEN_IN_PYTHON}:")
    return FunctionRecord(name=name, source=source, outputs=outputs)


def _unwrapped(function: Any) -> Any:
    """Returns the function inside decorators and partials, or a callable object's class."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _unwrapped(function.func)
    return function if hasattr(function, "__name__") else type(function)


def _try_loss(loss: OwnLoss, classes: int, attributes: int, batch_size: int) -> list[float]:
    """Returns the losses of fixed batches, which have logits from timid to confident."""
    rng = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
    shape = (-(-TRIAL_EXAMPLES // batch_size), batch_size)
    logits = rng.standard_normal((*shape, classes)) * rng.uniform(0.1, 2.5, (*shape, 1))
    labels = rng.randint(classes, size=shape)
    groups = labels * attributes + rng.randint(attributes, size=shape)

    def total(logits: jax.Array, labels: jax.Array, groups: jax.Array) -> tuple[jax.Array, jax.Array]:
        each = loss(logits, labels, groups)
        if jnp.shape(each) != labels.shape:
            raise InputError(
                f"train.loss returned the shape {jnp.shape(each)} for {batch_size} examples. "
                "Return one loss for each example, not their mean."
            )
        return each.sum(), each

    try:
        with jax.default_matmul_precision("highest"):
            differentiated = jax.jit(jax.grad(total, has_aux=True))
            tried = [differentiated(*batch) for batch in zip(logits.astype(np.float32), labels, groups, strict=True)]
    except InputError:
        raise
    except Exception as error:  # The user's own code, which may raise anything.
        raise InputError(
            f"train.loss failed: {type(error).__name__}: {first_line(error)}\n"
            "It is called as loss(logits, labels, groups) inside jax.jit, so write it with jax.numpy."
        ) from error
    gradients, losses = (np.concatenate(parts) for parts in zip(*tried, strict=True))
    if not (np.isfinite(losses).all() and np.isfinite(gradients).all()):
        raise InputError("train.loss, or its gradient, is not finite on ordinary logits.")
    if not gradients.any():
        raise InputError("train.loss has no gradient with respect to the logits, so nothing would be learnt.")
    return [float(value) for value in losses[:TRIAL_EXAMPLES]]


def _try_augmentation(augmentation: Augmentation, size: int) -> list[float]:
    """Returns a weighted sum of the pixels of each of some draws from a fixed image."""
    rng = np.random.RandomState(0)
    image = rng.randint(256, size=TRIAL_IMAGE).astype(np.uint8)
    weights = rng.standard_normal((size, size, 3))

    def draws() -> list[float]:
        generators = (np.random.default_rng(seed) for seed in range(TRIAL_DRAWS))
        return [float((weights * augmented(augmentation, image, size, each)).sum()) for each in generators]

    outputs = draws()
    if outputs != draws():
        raise InputError(
            "data.augmentation gave two results for one image and one `rng`, so the run could be neither repeated nor "
            "resumed. Draw every random number from `rng`."
        )
    return outputs
