"""Training and evaluation start the devices and lay out their batches here."""

from collections.abc import Mapping

import jax
from ml_collections import ConfigDict

from vitspur.config import BY_CONTENT, flatten
from vitspur.errors import InputError
from vitspur.training import compiling, devices, hosts, sharding
from vitspur.weights.pretrained import Pretrained


def start() -> None:
    compiling.run_cpu_steps_inline()
    compiling.use_persistent_cache()
    if jax.process_count() > hosts.count():
        raise InputError(f"This machine is one of {jax.process_count()} hosts. Run on all of them, with --distributed.")


def check_hosts_agree(config: ConfigDict, inputs: Mapping[str, object]) -> None:
    """Refuses hosts whose settings or files differ. `inputs` has the files' fingerprints, by key."""
    ours = {key: value for key, value in flatten(config).items() if key not in BY_CONTENT} | dict(inputs)
    first, *others = hosts.gather(ours)
    for index, theirs in enumerate(others, start=1):
        if keys := sorted(key for key in first | theirs if first.get(key) != theirs.get(key)):
            raise InputError(f"Hosts 0 and {index} differ in {', '.join(keys)}. Give all the same settings and files.")


def batch_layout(config: ConfigDict, model: Pretrained, taken_bytes: int = 0) -> sharding.BatchLayout:
    """Returns passes that fit beside the `taken_bytes` of each device."""
    mesh, limit = sharding.data_mesh(), devices.memory_limit()
    largest = config.train.micro_batch_size
    if not largest:
        estimate = devices.estimate_memory(model.network, model.image_size, mesh)
        largest = estimate.largest_micro_batch(limit and limit - taken_bytes)
    return sharding.BatchLayout(mesh, config.train.batch_size, min(hosts.gather(largest)))


def eval_layout(config: ConfigDict) -> sharding.BatchLayout:
    """Returns one pass of `eval.batch_size`. If that is 0, a micro-batch that the user set holds here too."""
    mesh = sharding.data_mesh()
    per_device = config.train.micro_batch_size or devices.eval_batch_that_fits(config.data.image_size, mesh)
    size = config.eval.batch_size or per_device * mesh.size
    return sharding.BatchLayout(mesh, size, size)
