"""The optimiser is SGD with momentum or AdamW, on one of two learning-rate schedules."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vitspur.models import resnet

MOMENTUM = 0.9
# By `train.optimizer`, the arrays that it keeps for each weight.
MOMENTS = {"sgd": 1, "adamw": 2}

# The paths of parameters that stay as they are. The step gives them no gradient, and the optimiser no decay.
Frozen = frozenset[str]
NOTHING: Frozen = frozenset()


def warmup_cosine(learning_rate: float, warmup_steps: int, steps: int) -> optax.Schedule:
    warmup = optax.linear_schedule(0.0, learning_rate, warmup_steps)
    decay = optax.cosine_decay_schedule(learning_rate, max(steps - warmup_steps, 1))
    return optax.join_schedules([warmup, decay], [warmup_steps])


def warmup_staircase(learning_rate: float, warmup_steps: int, steps: int) -> optax.Schedule:
    """Returns BiT's schedule, which takes a tenth of the rate after each of 40, 60 and 80% of the steps."""
    warmup = optax.linear_schedule(0.0, 1.0, warmup_steps) if warmup_steps else optax.constant_schedule(1.0)
    drops = np.array([steps * fifths // 5 for fifths in (2, 3, 4)])
    return lambda step: learning_rate * warmup(step) / 10 ** jnp.sum(step > drops)


# By `train.schedule`.
SCHEDULES = {"cosine": warmup_cosine, "staircase": warmup_staircase}


def sgd(
    schedule: optax.Schedule, clip_norm: float, weight_decay: float = 0.0, frozen: Frozen = NOTHING
) -> optax.GradientTransformation:
    """Returns clipped SGD. As in PyTorch, the decay joins the clipped gradient and passes through the momentum."""
    decayed = _where(lambda path: path not in frozen and path.rpartition("/")[2] not in resnet.STATISTICS)
    decay = [optax.add_decayed_weights(weight_decay, decayed)] if weight_decay else []
    return optax.chain(_clip(clip_norm), *decay, optax.sgd(schedule, momentum=MOMENTUM))


def adamw(
    schedule: optax.Schedule, clip_norm: float, weight_decay: float = 0.0, frozen: Frozen = NOTHING
) -> optax.GradientTransformation:
    """Returns clipped AdamW with PyTorch's constants. Only kernels decay: no norm, bias, scale, token or position."""
    decayed = _where(lambda path: path not in frozen and path.endswith("/kernel"))
    update = optax.adamw(schedule, b1=0.9, b2=0.999, eps=1e-8, weight_decay=weight_decay, mask=decayed)
    return optax.chain(_clip(clip_norm), update)


# By `train.optimizer`.
OPTIMIZERS = {"sgd": sgd, "adamw": adamw}


def without_gradient(params: optax.Params, frozen: Frozen) -> optax.Params:
    is_frozen = _where(frozen.__contains__)(params)
    return jax.tree.map(lambda leaf, stays: jax.lax.stop_gradient(leaf) if stays else leaf, params, is_frozen)


def _clip(norm: float) -> optax.GradientTransformation:
    return optax.clip_by_global_norm(norm) if norm else optax.identity()


def _where(holds: Callable[[str], bool]) -> Callable[[optax.Params], optax.Params]:
    """Returns the function from parameters to a mask, which is true where a parameter's path `holds`."""

    def mask(params: optax.Params) -> optax.Params:
        return jax.tree.map_with_path(lambda path, _: holds("/".join(entry.key for entry in path)), params)

    return mask
