"""Compiles the paper's training and evaluation steps with XLA's GPU compiler. It needs no GPU, and times nothing.

    benchmarks/gpu_compile/run.sh [--output=FOLDER] [--only=vit_b16/T4/train]

Each step's figures and optimised HLO are stored as it ends, so the same command goes on after a stop.
It ends with status 1 if a step breaks a rule of `faults`.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import cards
import hlo
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict
from vitspur.configs.common import paper_recipe

from vitspur.devices import compiling, flops, hardware, sharding
from vitspur.devices.evaluation import EvalStep, GroupCounter
from vitspur.models import zoo
from vitspur.runs import planning
from vitspur.training.memory import estimate_memory

GIB = 2**30
MODELS = ("vit_b16", "vit_s16", "bit_m_r50x1", "convnext_t")
ESTIMATE_TOLERANCE = 0.25
FLOPS_TOLERANCE = 0.1
# Under bfloat16 the head is still float32, and is far less than this share of the arithmetic.
FLOAT32_SHARE = 1e-4
# Unfused attention must transpose to and from its heads, and a residual sum in place must copy what it overwrites.
REARRANGED_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Case:
    model: str
    card: str
    step: str  # train or eval
    count: int = 1  # of cards

    @property
    def name(self) -> str:
        return f"{self.model}/{self.cards}/{self.step}"

    @property
    def cards(self) -> str:
        return self.card if self.count == 1 else f"{self.count}x{self.card}"


CASES = [Case(model, card, step) for step in ("train", "eval") for model in MODELS for card in cards.CARDS]
CASES += [Case("vit_b16", "H100", step, count=4) for step in ("train", "eval")]


@dataclasses.dataclass(frozen=True)
class Compiled:
    """All figures are for one card."""

    precision: str
    passes: int
    micro_batch: int
    peak_bytes: int
    estimated_bytes: int | None  # Evaluation's batch follows from the image size alone.
    model_flops: float  # by the model's own count, padding included


def compile_case(case: Case) -> tuple[Compiled, str]:
    """Returns the figures and the optimised HLO of the step that `vitspur train` would take with no flag."""
    card = cards.CARDS[case.card]
    mesh = card.mesh(case.count)
    config = paper_recipe(case.model, "waterbirds")
    size = config.data.image_size
    precision = hardware.compute_dtype(config.precision, mesh.devices.flat[0])
    network = planning.network_of(config, precision)
    with card.standing_in_for_cudnn():
        if case.step == "train":
            estimate = estimate_memory(network, size, mesh)
            largest = estimate.largest_micro_batch(card.usable_bytes)
            layout = sharding.BatchLayout(mesh, config.train.batch_size, largest)
            estimated_bytes = estimate.peak(layout.micro_batch)
            lowered = planning.lower_train_step(config, network, layout)
        else:
            per_device = hardware.eval_batch_that_fits(size, mesh)
            layout = sharding.BatchLayout(mesh, per_device * mesh.size, per_device)
            estimated_bytes = None
            lowered = lower_eval_step(config, network, mesh, layout.pass_size)
        compiled: Any = lowered.compile()
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    work = layout.passes * layout.micro_batch * flops.per_image(network, size, training=case.step == "train")
    peak_bytes = held + memory.temp_size_in_bytes
    return Compiled(precision, layout.passes, layout.micro_batch, peak_bytes, estimated_bytes, work), compiled.as_text()


def lower_eval_step(config: ConfigDict, network: zoo.Network, mesh: Mesh, batch_size: int) -> jax.stages.Lowered:
    """Returns the step of a sweep of masked attention or, for a convolutional network, of a plain pass."""
    size = config.data.image_size

    def rows(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch_size, *shape), dtype, sharding=NamedSharding(mesh, PartitionSpec("data")))

    def replicated(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding.replicated(mesh))

    params, counter = jax.tree.map(replicated, (zoo.param_shapes(network, size), GroupCounter.zeros(2, 2)))
    labels = {"label": rows(jnp.int32), "attribute": rows(jnp.int32), "mask": rows(bool)}
    batch = {"image": rows(jnp.uint8, size, size, 3), **labels}
    step = EvalStep(network, zoo.lookup(config.model.name).normalisation, 2, mesh)
    return step.jitted.lower(params, counter, batch, distance=2 if network.family.has_attention else None)


def faults(case: Case, compiled: Compiled, counts: hlo.Counts) -> list[str]:
    problems = []
    if max(compiled.peak_bytes, compiled.estimated_bytes or 0) > cards.CARDS[case.card].usable_bytes:
        problems.append("it does not fit the card")
    if compiled.estimated_bytes and abs(compiled.estimated_bytes / compiled.peak_bytes - 1) > ESTIMATE_TOLERANCE:
        problems.append("the estimate of its memory is far from the compiler's figure")
    if abs(counts.flops / compiled.model_flops - 1) > FLOPS_TOLERANCE:
        problems.append("its arithmetic is not the model's")
    if counts.bytes_rearranged > REARRANGED_SHARE * counts.bytes_moved:
        problems.append("it copies or transposes large arrays")
    if compiled.precision == "bfloat16" and counts.float32_flops > FLOAT32_SHARE * counts.flops:
        problems.append("it multiplies in float32 under bfloat16")
    should_fuse = case.step == "train" and case.model.startswith("vit") and compiled.precision == "bfloat16"
    if should_fuse and not counts.fused_attentions:
        problems.append("its attention is not fused")
    if case.count > 1 and counts.all_reduces != 1:
        problems.append(f"it has {counts.all_reduces} all-reduces")
    return problems


def row(case: Case, compiled: Compiled, counts: hlo.Counts) -> str:
    estimate = ""
    if compiled.estimated_bytes:
        estimate = f"{compiled.estimated_bytes / GIB:.1f} ({compiled.estimated_bytes / compiled.peak_bytes - 1:+.0%})"
    cells = [
        case.model,
        case.cards,
        case.step,
        compiled.precision,
        f"{compiled.passes} x {compiled.micro_batch}",
        f"{compiled.peak_bytes / GIB:.1f}",
        estimate,
        f"{counts.flops / 1e12:.1f} ({counts.flops / compiled.model_flops:.2f})",
        "yes" if counts.fused_attentions else "no",
        f"{counts.bytes_moved / 1e9:,.0f}",
        f"{counts.bytes_rearranged / counts.bytes_moved:.1%}",
        str(counts.all_reduces),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/gpu_compile"))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of the cases to take")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    compiling.GPU_OPTIONS |= cards.OPTIONS

    header = ["Model", "Card", "Step", "Precision", "Passes x images", "Peak, GiB", "Estimate"]
    header += ["TFLOP (of the model's)", "Fused attention", "GB moved", "Copies", "All-reduces"]
    print(f"JAX {jax.__version__}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    broken = []
    for case in CASES:
        if not any(part in case.name for part in args.only):
            continue
        stored = args.output / f"{case.name.replace('/', '_')}.json"
        if not stored.exists():
            compiled, text = compile_case(case)
            stored.with_suffix(".hlo").write_text(text)
            stored.write_text(json.dumps(dataclasses.asdict(compiled)))
        compiled = Compiled(**json.loads(stored.read_text()))
        counts = hlo.count(stored.with_suffix(".hlo").read_text())
        print(row(case, compiled, counts), flush=True)
        broken += [f"{case.name}: {fault}." for fault in faults(case, compiled, counts)]
    print("", *broken, sep="\n")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
