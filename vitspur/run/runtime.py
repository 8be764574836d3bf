"""What training and evaluation both need of the devices."""

import contextlib
from collections.abc import Iterator

import jax
from ml_collections import ConfigDict

from vitspur.errors import InputError, VitspurError
from vitspur.training import compiling, devices, sharding
from vitspur.weights.pretrained import Pretrained


def start() -> None:
    compiling.use_persistent_cache()
    compiling.run_cpu_steps_inline()
    if jax.process_count() > 1:
        raise InputError(
            f"This job spans {jax.process_count()} hosts, and vitspur runs on one. Use a single-host machine."
        )


def batch_layout(config: ConfigDict, model: Pretrained) -> sharding.BatchLayout:
    largest = config.train.micro_batch_size
    largest = largest or devices.micro_batch_that_fits(model.network, model.image_size, devices.memory_limit())
    return sharding.BatchLayout(sharding.data_mesh(), config.train.batch_size, largest)


@contextlib.contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise VitspurError(
            "The device ran out of memory. Run the same command with a smaller "
            "--config.train.micro_batch_size; the result does not depend on it."
        ) from None
