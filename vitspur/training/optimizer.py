"""SGD with momentum, warmed up linearly and decayed on a cosine."""

import optax

MOMENTUM = 0.9


def warmup_cosine(learning_rate: float, warmup_steps: int, steps: int) -> optax.Schedule:
    warmup = optax.linear_schedule(0.0, learning_rate, warmup_steps)
    decay = optax.cosine_decay_schedule(learning_rate, max(steps - warmup_steps, 1))
    return optax.join_schedules([warmup, decay], [warmup_steps])


def sgd(schedule: optax.Schedule, clip_norm: float) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    return optax.chain(clip, optax.sgd(schedule, momentum=MOMENTUM))
