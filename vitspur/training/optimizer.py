"""The optimiser is SGD with momentum, on one of two learning-rate schedules."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vitspur.models import resnet

MOMENTUM = 0.9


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


def sgd(schedule: optax.Schedule, clip_norm: float, weight_decay: float = 0.0) -> optax.GradientTransformation:
    """Returns clipped SGD. As in PyTorch, the decay joins the clipped gradient and passes through the momentum."""
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    decay = [optax.add_decayed_weights(weight_decay, _trained)] if weight_decay else []
    return optax.chain(clip, *decay, optax.sgd(schedule, momentum=MOMENTUM))


def _trained(params: optax.Params) -> optax.Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key not in resnet.STATISTICS, params)
