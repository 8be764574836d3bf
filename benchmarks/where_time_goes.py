"""A training step's time on the CPU, by kind of operation.

python benchmarks/where_time_goes.py bit_m_r50x1 224
"""

import argparse
import collections
import re
import tempfile
import time
from pathlib import Path

import jax
import our_side

from vitspur.devices import compiling
from vitspur.models import zoo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=zoo.MODELS, metavar="NAME")
    parser.add_argument("size", type=int)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    compiling.run_cpu_steps_inline()
    compiling.keep_cpu_scratch_memory()
    network = zoo.lookup(args.model).network.clone(num_classes=2)
    params = our_side.random_params(network, args.size)
    batch = our_side.random_batch(8, args.size)
    step = our_side.side(network, params, batch).training
    step(), step()

    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            started = time.perf_counter()
            step()
            seconds = time.perf_counter() - started
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))

    # An operation that is spread over threads ends in an event of its own.
    begin: dict[str, float] = {}
    end: dict[str, float] = {}
    for event in (event for plane in profile.planes for line in plane.lines for event in line.events):
        if "hlo_op" in dict(event.stats):
            begin[event.name] = event.start_ns
        name = event.name.removeprefix("end: ")
        end[name] = max(end.get(name, 0), event.end_ns)
    kinds: collections.Counter[str] = collections.Counter()
    for name in begin:
        kinds[re.sub(r"[.\d]+(clone)?", "", name)] += round(end[name] - begin[name])
    print(f"One step of 8 images: {1000 * seconds:.0f} ms. Operations overlap, so theirs add up to more.")
    for kind, nanoseconds in kinds.most_common(15):
        print(f"{nanoseconds / 1e6:8.0f} ms  {kind}")


if __name__ == "__main__":
    main()
