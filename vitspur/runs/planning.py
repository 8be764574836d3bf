"""A plan tells whether a config's training step fits a TPU. It needs no TPU, data or weights."""

import dataclasses
import logging
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from vitspur.config import validate
from vitspur.devices import flops, sharding, tpus
from vitspur.errors import InputError, is_out_of_memory
from vitspur.models import zoo
from vitspur.training import memory, own_functions, recipe, steps
from vitspur.weights import adapt, naming
from vitspur.weights.pretrained import Pretrained

log = logging.getLogger(__name__)

# That of every shipped dataset. A head of 1,000 classes would add under 0.1 GiB.
CLASSES = 2
# Batches on the devices beside the one in use, which the compiler does not count.
BATCHES_AHEAD = 2


@dataclasses.dataclass(frozen=True)
class Plan:
    tpu: str
    chips: int
    precision: str
    chip_bytes: int
    flops_per_step: float
    first_tried: int  # the micro-batch that `train` would use
    # None if not even one image fits.
    micro_batch: int | None = None
    passes: int | None = None
    peak_bytes: int | None = None


def plan(config: ConfigDict, tpu: str) -> Plan:
    """Starts from the micro-batch that `train` would use, and halves it until the step compiles and fits."""
    validate(config)
    recipe.check(config, naming.spec(config.model.name).network)
    if config.train.frozen:
        raise InputError("With train.frozen=True only a head is trained: there is no step to plan.")
    mesh = tpus.topology_mesh(tpu)
    size = config.data.image_size
    precision = "bfloat16" if config.precision == "auto" else config.precision
    network = network_of(config, precision)
    chip_bytes = tpus.chip_bytes(mesh)
    estimate = memory.estimate_memory(network, size, mesh, config.train.optimizer, recipe.frozen(config, network))
    largest = config.train.micro_batch_size or estimate.largest_micro_batch(chip_bytes)
    layout = sharding.BatchLayout(mesh, config.train.batch_size, largest)
    work = config.train.batch_size * flops.per_image(network, size, training=True)
    candidate = Plan(tpus.canonical(tpu), mesh.size, precision, chip_bytes, work, layout.micro_batch)
    while True:
        log.info("Compiling for %s, with %d images per chip at a time.", candidate.tpu, layout.micro_batch)
        if (peak := _peak_bytes(config, network, layout)) is not None and peak <= chip_bytes:
            return dataclasses.replace(candidate, micro_batch=layout.micro_batch, passes=layout.passes, peak_bytes=peak)
        if layout.micro_batch == 1:
            return candidate
        layout = dataclasses.replace(layout, largest_micro_batch=layout.micro_batch // 2)


def network_of(config: ConfigDict, precision: str) -> zoo.Network:
    spec = naming.spec(config.model.name)
    model = Pretrained(spec.network, {}, config.data.image_size, spec.normalisation)
    settings = {"num_classes": CLASSES, "dtype": jnp.dtype(precision), **recipe.network_settings(config)}
    return adapt.with_settings(model, **settings).network


def lower_train_step(config: ConfigDict, network: zoo.Network, layout: sharding.BatchLayout) -> jax.stages.Lowered:
    """Returns the step of `vitspur train`, ready to compile for the layout's devices."""
    size = config.data.image_size
    frozen = recipe.frozen(config, network)
    optimizer = recipe.optimizer(config, frozen)
    sharded = config.train.shard_weights
    counts = np.ones((CLASSES, CLASSES))
    loss = recipe.loss(config, counts, counts / counts.sum(), own_functions.load(config).loss)
    state = steps.state_shapes(zoo.param_shapes(network, size), optimizer, layout.mesh, sharded, loss)

    def rows(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((layout.passes, layout.pass_size, *shape), dtype, sharding=layout.train_sharding)

    labels = {"label": rows(jnp.int32), "attribute": rows(jnp.int32), "mask": rows(bool)}
    batch = {"image": rows(jnp.uint8, size, size, 3), **labels}
    normalisation = naming.spec(config.model.name).normalisation
    schedule = recipe.schedule(config)
    step = steps.make_train_step(network, normalisation, optimizer, layout.mesh, sharded, loss, schedule, frozen)
    return cast(jax.stages.Wrapped, step).lower(state, batch, config.seed)


def _peak_bytes(config: ConfigDict, network: zoo.Network, layout: sharding.BatchLayout) -> int | None:
    """Returns the peak memory of one chip, or None if the compiler finds no room."""
    try:
        compiled = lower_train_step(config, network, layout).compile()
    except Exception as error:
        if is_out_of_memory(error):
            return None
        raise
    waiting = BATCHES_AHEAD * layout.passes * layout.micro_batch * 3 * config.data.image_size**2
    return int(cast(Any, compiled.memory_analysis()).peak_memory_in_bytes + waiting)
