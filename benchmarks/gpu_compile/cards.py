"""XLA's GPU compiler takes a description of a card in place of the card."""

import contextlib
import dataclasses
from collections.abc import Iterator
from unittest import mock

import numpy as np
from jax._src.cudnn import fused_attention_stablehlo
from jax.experimental import topologies
from jax.sharding import Mesh

# Of a card's memory, JAX takes this share.
JAX_SHARE = 0.75
CUDNN_VERSION = (9, 10, 0)
FUSED_ATTENTION = "stand_in_for_cudnn_attention"
# Autotuning would run kernels, and the stand-in has none.
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_mock_custom_calls": True}


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory_bytes: int  # as CUDA reports it
    bytes_per_second: int
    multiprocessors: int
    float_units: int  # in each multiprocessor, as are the next two
    threads: int
    shared_bytes: int
    shared_bytes_per_block: int
    l2_bytes: int
    gigahertz: float

    @property
    def usable_bytes(self) -> int:
        return int(JAX_SHARE * self.memory_bytes)

    def mesh(self, count: int) -> Mesh:
        """Returns devices that programs compile for, but cannot run on."""
        topology = topologies.get_topology_desc(platform="cuda", target_config=self._text(), topology=f"1x1x{count}")
        return Mesh(np.array(topology.devices), ("data",))

    @contextlib.contextmanager
    def standing_in_for_cudnn(self) -> Iterator[None]:
        """Answers the three questions that JAX's fused attention asks of the installed library and card.

        cuDNN cannot build its kernel without a driver, so the call also gets a name that XLA does not hand to cuDNN.
        Its operands, results and layouts stay. Its workspace is not counted.
        """
        real_name = fused_attention_stablehlo.get_custom_call_name
        major, minor, patch = CUDNN_VERSION

        def parsed(capability: str) -> tuple[int, ...]:
            return tuple(map(int, capability.split(".")))

        with mock.patch.multiple(
            fused_attention_stablehlo,
            get_custom_call_name=lambda *kind: real_name(*kind).replace("__cudnn$fmha", FUSED_ATTENTION),
            check_cudnn_version=lambda: 10_000 * major + 100 * minor + patch,
            check_compute_capability=lambda least: self.capability >= parsed(least),
            is_cuda_compute_capability_equal=lambda exact: self.capability == parsed(exact),
        ):
            yield

    def _text(self) -> str:
        """Returns XLA's `GpuTargetConfigProto`."""
        major, minor = self.capability
        features = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
        return f"""
            gpu_device_info {{
              name: "{self.name}"
              cuda_compute_capability {{ major: {major} minor: {minor} feature_extension: {features} }}
              device_memory_size: {self.memory_bytes}
              memory_bandwidth: {self.bytes_per_second}
              core_count: {self.multiprocessors}
              fpus_per_core: {self.float_units}
              threads_per_core_limit: {self.threads}
              shared_memory_per_core: {self.shared_bytes}
              shared_memory_per_block_optin: {self.shared_bytes_per_block}
              l2_cache_size: {self.l2_bytes}
              clock_rate_ghz: {self.gigahertz}
              shared_memory_per_block: 49152
              threads_per_block_limit: 1024
              threads_per_warp: 32
              registers_per_core_limit: 65536
              registers_per_block_limit: 65536
              block_dim_limit_x: 2147483647
              block_dim_limit_y: 65535
              block_dim_limit_z: 65535
              thread_dim_limit_x: 1024
              thread_dim_limit_y: 1024
              thread_dim_limit_z: 64
              driver_version: "13.0.0"
              runtime_version: "12.8.0"
              dnn_version: "{".".join(map(str, CUDNN_VERSION))}"
            }}
            platform_name: "CUDA"
            device_description_str: "{self.name}"
        """


# The A100's and H100's figures are those that XLA ships. It has no T4, whose figures are NVIDIA's.
CARDS = {
    "T4": Card(
        name="Tesla T4",
        capability=(7, 5),
        memory_bytes=15_828_320_256,
        bytes_per_second=320_064_000_000,
        multiprocessors=40,
        float_units=64,
        threads=1024,
        shared_bytes=65_536,
        shared_bytes_per_block=65_536,
        l2_bytes=4_194_304,
        gigahertz=1.59,
    ),
    "A100": Card(
        name="NVIDIA A100-SXM4-40GB",
        capability=(8, 0),
        memory_bytes=42_298_834_944,
        bytes_per_second=1_555_200_000_000,
        multiprocessors=108,
        float_units=64,
        threads=2048,
        shared_bytes=167_936,
        shared_bytes_per_block=166_912,
        l2_bytes=41_943_040,
        gigahertz=1.41,
    ),
    "H100": Card(
        name="NVIDIA H100 80GB HBM3",
        capability=(9, 0),
        memory_bytes=84_942_979_072,
        bytes_per_second=3_352_320_000_000,
        multiprocessors=132,
        float_units=128,
        threads=2048,
        shared_bytes=233_472,
        shared_bytes_per_block=232_448,
        l2_bytes=52_428_800,
        gigahertz=1.98,
    ),
}
