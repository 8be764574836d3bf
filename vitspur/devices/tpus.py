"""libtpu's compiler can describe a TPU on a machine that has none."""

import importlib.util
import os

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from vitspur.errors import InputError

# The number in a v4's or v5p's name counts cores, two to a chip, which work as one device.
CUBES = {8: "2x2x1", 16: "2x2x2", 32: "2x2x4", 64: "2x4x4"}
GRIDS = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8"}
TOPOLOGIES = {
    f"{version}-{size}": f"{version}:{shape}"
    for version, shapes in {"v4": CUBES, "v5e": GRIDS, "v5p": CUBES, "v6e": GRIDS}.items()
    for size, shape in shapes.items()
}


def canonical(name: str) -> str:
    known = name.strip().lower().replace("v5litepod", "v5e")
    if known not in TOPOLOGIES:
        raise InputError(f"--tpu cannot be {name!r}. Choose from: {', '.join(TOPOLOGIES)}.")
    return known


def topology_mesh(name: str) -> Mesh:
    """Returns a mesh that programs compile for, but cannot run on. Call it before JAX first touches a device."""
    if not importlib.util.find_spec("libtpu"):
        raise InputError(
            "Planning needs libtpu, the TPU's compiler, which exists for x86-64 Linux only. "
            "It comes with an extra: pip install 'vitspur[tpu]'"
        )
    # Else libtpu asks the cloud's metadata server what machine this is, and leaves logs and a lock in /tmp.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    quiet = {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_WORKER_HOSTNAMES": "localhost", "TPU_LOG_DIR": "disabled"}
    for key, value in (quiet | {"ALLOW_MULTIPLE_LIBTPU_LOAD": "1"}).items():
        os.environ.setdefault(key, value)
    jax.config.update("jax_platforms", "cpu")

    topology = TOPOLOGIES[canonical(name)]
    options: dict[str, object] = {"chip_config_name": "megacore"} if topology.count("x") == 2 else {}
    options |= {"chips_per_host_bounds": (1, 1, 1)} if topology.endswith(":1x1") else {}
    return Mesh(np.array(topologies.get_topology_desc(topology, "tpu", **options).devices), ("data",))


def chip_bytes(mesh: Mesh) -> int:
    return int(mesh.devices.flat[0].device_memory_bytes_limit)
