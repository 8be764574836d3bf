"""Training and evaluation start the devices and lay out their batches here."""

from collections.abc import Mapping

import jax
from ml_collections import ConfigDict

from vitspur.config import BY_CONTENT, flatten
from vitspur.devices import compiling, hardware, hosts, sharding
from vitspur.errors import InputError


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


def eval_layout(image_size: int, batch_size: int, per_device: int = 0) -> sharding.BatchLayout:
    """Returns one pass of `batch_size` images; if that is 0, of `per_device` each; and else of as many as fit."""
    mesh = sharding.data_mesh()
    per_device = per_device or hardware.eval_batch_that_fits(image_size, mesh)
    size = batch_size or per_device * mesh.size
    return sharding.BatchLayout(mesh, size, size)
