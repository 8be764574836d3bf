"""Times inference and a training step beside PyTorch (transformers), on a GPU if there is one, else on the CPU.

    pip install -r benchmarks/requirements.txt
    python benchmarks/against_pytorch.py

On a CPU both compute in float32 and PyTorch is eager. On a GPU both compute in bfloat16 and PyTorch is compiled.
Both start from the same random weights, so nothing is downloaded, and from uint8 images already on the device.
They must agree on the logits, and on the loss as training goes on, or no timing is printed.
"""

import argparse
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
import transformers

from vitspur.training import compiling, devices, metrics, optimizer, sharding, steps
from vitspur.weights import adapt, loading

LEARNING_RATE = 0.001
CLIP_NORM = 1.0
CONFIGS: dict[str, Callable[[int], Any]] = {
    "vit_b16": lambda size: transformers.ViTConfig(image_size=size),
    "bit_m_r50x1": lambda size: transformers.BitConfig(),
}


class Setting(NamedTuple):
    device: str  # as PyTorch calls it
    dtype: str
    batch_size: int
    timed_calls: int
    tolerance: float


SETTINGS = {"cpu": Setting("cpu", "float32", 8, 2, 1e-3), "gpu": Setting("cuda", "bfloat16", 128, 10, 5e-2)}


class Side(NamedTuple):
    """Each job returns what it computed: the logits, or the loss."""

    inference: Callable[[], np.ndarray]
    training: Callable[[], np.ndarray]


def pytorch_side(model: Any, batch: dict[str, np.ndarray], setting: Setting) -> Side:
    on_gpu = setting.device == "cuda"
    model.to(setting.device, memory_format=torch.channels_last if on_gpu else torch.preserve_format)
    sgd = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=optimizer.MOMENTUM, fused=on_gpu or None)
    images = torch.from_numpy(batch["image"]).to(setting.device).permute(0, 3, 1, 2)
    labels = torch.from_numpy(batch["label"]).long().to(setting.device)
    torch.backends.cudnn.benchmark = True

    def forward(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            return model(images / 127.5 - 1).logits.float()

    logits = torch.compile(forward) if on_gpu else forward

    def inference() -> np.ndarray:
        model.eval()
        with torch.inference_mode():
            return logits(images).cpu().numpy()

    def training() -> np.ndarray:
        model.train()
        sgd.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits(images), labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        sgd.step()
        return loss.detach().cpu().numpy()

    return Side(inference, training)


def vitspur_side(name: str, weights: str, batch: dict[str, np.ndarray], setting: Setting) -> Side:
    """The very steps that `vitspur train` runs."""
    model = adapt.with_settings(loading.load(name, weights)[0], dtype=np.dtype(setting.dtype))
    count, size = batch["image"].shape[:2]
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    micro_batch = devices.micro_batch_that_fits(model.network, size, devices.memory_limit())
    for_training = sharding.BatchLayout(mesh, count, micro_batch).put_train(batch)
    for_inference = sharding.BatchLayout(mesh, count, count).put_eval(batch)
    sgd = optimizer.sgd(lambda _: LEARNING_RATE, CLIP_NORM)
    train_step = steps.make_train_step(model.network, model.normalisation, sgd, mesh)
    eval_step = metrics.make_eval_step(model.network, model.normalisation, 1, mesh)
    state = jax.device_put(steps.initial_state(model.params, sgd), sharding.replicated(mesh))

    def inference() -> np.ndarray:
        return np.asarray(eval_step(state.params, for_inference)[1])

    def training() -> np.ndarray:
        nonlocal state
        state, measured = jax.block_until_ready(train_step(state, for_training, 0))
        return np.asarray(measured["loss"])

    return Side(inference, training)


def compare(job: str, sides: dict[str, Side], rounds: int, setting: Setting) -> str:
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for index in range(rounds):
        outputs = []
        # Who goes first alternates too, as a shared machine's speed drifts.
        for name in sorted(sides, reverse=index % 2 == 1):
            call = getattr(sides[name], job)
            # Real steps run back to back. The first call after the other side's turn pays for cold memory.
            call()
            started = time.perf_counter()
            outputs.append([call() for _ in range(setting.timed_calls)])
            rates[name].append(setting.timed_calls * setting.batch_size / (time.perf_counter() - started))
        np.testing.assert_allclose(
            outputs[0], outputs[1], atol=setting.tolerance, err_msg=f"the two sides differ in {job}"
        )
    ratios = [ours / theirs for ours, theirs in zip(rates["vitspur"], rates["pytorch"], strict=True)]
    medians = (statistics.median(values) for values in (rates["vitspur"], rates["pytorch"], ratios))
    return "| {} | {:.2f} | {:.2f} | {:.2f}x | {:.2f} to {:.2f} |".format(job, *medians, min(ratios), max(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=CONFIGS, default="vit_b16")
    parser.add_argument("--device", choices=SETTINGS, default="gpu" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch-size", type=int, help="default: 8 on a CPU, 128 on a GPU")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    setting = SETTINGS[args.device]._replace(batch_size=args.batch_size or SETTINGS[args.device].batch_size)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The two share the GPU's memory.
    jax.config.update("jax_platforms", setting.device)
    compiling.run_cpu_steps_inline()
    compiling.keep_cpu_scratch_memory()  # For the whole process, so PyTorch gains from it too.
    transformers.logging.disable_progress_bar()

    count, size = setting.batch_size, args.image_size
    batch = {
        "image": np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8),
        "label": np.arange(count, dtype=np.int32) % 2,
        "attribute": np.zeros(count, np.int32),
    }
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(CONFIGS[args.model](size))
    for name, tensor in model.state_dict().items():
        # At full strength a random BiT is chaotic: PyTorch's float32 gradient is then 1% off its own float64 one.
        if name.endswith("norm3.weight"):
            tensor.mul_(0.1)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        ours = vitspur_side(args.model, folder, batch, setting)
    sides = {"vitspur": ours, "pytorch": pytorch_side(model, batch, setting)}

    print(
        f"{args.model}, {size} px, batch {count}, {setting.dtype} on {jax.devices()[0].device_kind}, "
        f"{torch.get_num_threads()} threads, medians of {args.rounds} rounds. Python {platform.python_version()}, "
        f"JAX {jax.__version__}, PyTorch {torch.__version__}, transformers {transformers.__version__}.\n"
    )
    print("| Job | vitspur, images/s | PyTorch, images/s | Ratio | Range of the ratio |\n|---|---|---|---|---|")
    for job in Side._fields:
        print(compare(job, sides, args.rounds, setting))


if __name__ == "__main__":
    main()
