"""Times inference and a training step beside PyTorch, on a GPU if there is one, else on the CPU.

    pip install -r benchmarks/requirements.txt
    python benchmarks/against_pytorch.py

On a CPU both compute in float32, on a GPU in bfloat16. Both start from the same random weights, so nothing is
downloaded, and from uint8 images already on the device. They must agree on the logits, and on the loss as training
goes on, or no timing is printed.

With only JAX, Flax and optax installed, not even vitspur:

    PYTHONPATH=. python benchmarks/against_pytorch.py --alone
"""

import argparse
import os
import platform
import statistics
import time
from typing import Any, NamedTuple

import jax
import numpy as np
import our_side
from our_side import Side
from rounds import processor, ratio

from vitspur.devices import compiling, flops
from vitspur.models import zoo

# Without these, transformers' model computes something a little different.
AS_IN_TRANSFORMERS: dict[str, Any] = {"gelu": "erf", "weight_epsilon": 1e-8}


class Setting(NamedTuple):
    dtype: str
    batch_size: int
    timed_calls: int
    tolerance: float
    matmul_side: int


SETTINGS = {"cpu": Setting("float32", 8, 1, 1e-3, 2048), "gpu": Setting("bfloat16", 128, 5, 5e-2, 8192)}


def images_per_second(job: str, sides: list[Side], rounds: int, setting: Setting) -> tuple[list[list[float]], float]:
    """For each side, in each round; and the device's matmul rate in between."""
    rates: list[list[float]] = [[] for _ in sides]
    meter = our_side.matmul_meter(setting.matmul_side, setting.dtype)
    matmul_rates = []
    for index in range(rounds):
        matmul_rates.append(meter())
        outputs = []
        # Who goes first alternates too, as a shared machine's speed drifts.
        for turn in sorted(range(len(sides)), reverse=index % 2 == 1):
            call = getattr(sides[turn], job)
            # Real steps run back to back. The first call after the other side's turn pays for cold memory.
            call()
            started = time.perf_counter()
            outputs.append([call() for _ in range(setting.timed_calls)])
            rates[turn].append(setting.timed_calls * setting.batch_size / (time.perf_counter() - started))
        if not (np.isfinite(outputs).all() and np.allclose(outputs[0], outputs[-1], 0, setting.tolerance)):
            raise SystemExit(f"The outputs of {job} are not finite, or differ between the sides:\n{np.array(outputs)}")
    return rates, statistics.median(matmul_rates)


def row(job: str, rates: list[list[float]], flops_per_image: float, matmul_rate: float) -> str:
    ours = statistics.median(rates[0])
    achieved = ours * flops_per_image
    cells = [
        job,
        f"{ours:,.2f}",
        f"{achieved / 1e9:,.0f}",
        f"{achieved / matmul_rate:.0%} of {matmul_rate / 1e9:,.0f}",
        "",
        "",
    ]
    if rates[1:]:
        cells[-2:] = f"{statistics.median(rates[1]):,.2f}", ratio(*rates)
    return f"| {' | '.join(cells)} |"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=zoo.MODELS, metavar="NAME", default="vit_b16")
    parser.add_argument("--device", choices=SETTINGS)
    parser.add_argument("--batch-size", type=int, help="default: 8 on a CPU, 128 on a GPU")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--job", choices=Side._fields, help="default: both")
    parser.add_argument("--alone", action="store_true", help="without PyTorch")
    parser.add_argument("--load", action="store_true", help="inference through vitspur.load, without train's settings")
    return parser.parse_args()


def main() -> None:
    args = parse_flags()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The two share the GPU's memory.
    if args.device:
        jax.config.update("jax_platforms", "cpu" if args.device == "cpu" else "cuda,cpu")
    if not args.load:
        compiling.run_cpu_steps_inline()
        compiling.keep_cpu_scratch_memory()  # For the whole process, so PyTorch gains from it too.
    on_gpu = jax.default_backend() != "cpu"
    size = args.image_size
    setting = SETTINGS["gpu" if on_gpu else "cpu"]
    setting = setting._replace(batch_size=args.batch_size or setting.batch_size)

    network = zoo.lookup(args.model).network
    same = {name: value for name, value in AS_IN_TRANSFORMERS.items() if hasattr(network, name)}
    network = network.clone(num_classes=2, dtype=jax.numpy.dtype(setting.dtype), **same)
    params = our_side.random_params(network, size)
    batch = our_side.random_batch(setting.batch_size, size)
    ours = our_side.loaded(args.model, network, params, batch) if args.load else our_side.side(network, params, batch)
    sides = [ours]
    versions = [f"JAX {jax.__version__}"]
    if not args.alone:
        import pytorch_side

        sides.append(pytorch_side.side(network, params, batch, on_gpu))
        versions.append(pytorch_side.VERSIONS)

    print(
        f"{args.model}, {size} px, batch {setting.batch_size}, {setting.dtype}, medians of {args.rounds} rounds, on "
        f"{jax.devices()[0].device_kind if on_gpu else processor()}. "
        f"Python {platform.python_version()}, {', '.join(versions)}.\n\n"
        f"| Job | Images/s | GFLOP/s | Of the matmul rate | PyTorch, images/s | Ratio (range) |\n{'|---' * 6}|"
    )
    for job in ["inference"] if args.load else [args.job] if args.job else Side._fields:
        rates, matmul_rate = images_per_second(job, sides, args.rounds, setting)
        print(row(job, rates, flops.per_image(network, size, job == "training"), matmul_rate), flush=True)


if __name__ == "__main__":
    main()
