"""Times ViT-B/16 inference and a training step beside PyTorch (transformers), on the CPU in float32.

    pip install -r benchmarks/requirements.txt
    python benchmarks/against_pytorch.py

Both sides start from the same random weights, so nothing is downloaded, and both start from uint8
images. They must agree on the logits, and on the loss as training goes on, or no timing is printed.
"""

import argparse
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import torch
import transformers

from vitspur.training import compiling, devices, metrics, optimizer, sharding, steps
from vitspur.weights import loading

LEARNING_RATE = 0.001
CLIP_NORM = 1.0
TIMED_CALLS = 2


class Side(NamedTuple):
    """Each job returns what it computed: the logits, or the loss."""

    inference: Callable[[], np.ndarray]
    training: Callable[[], np.ndarray]


def pytorch_side(model: transformers.ViTForImageClassification, batch: dict[str, np.ndarray]) -> Side:
    sgd = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=optimizer.MOMENTUM)
    images, labels = torch.from_numpy(batch["image"]).permute(0, 3, 1, 2), torch.from_numpy(batch["label"]).long()

    def inference() -> np.ndarray:
        model.eval()
        with torch.inference_mode():
            return model(images / 127.5 - 1).logits.numpy()

    def training() -> np.ndarray:
        model.train()
        sgd.zero_grad()
        loss = model(images / 127.5 - 1, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        sgd.step()
        return loss.detach().numpy()

    return Side(inference, training)


def vitspur_side(weights: str, batch: dict[str, np.ndarray]) -> Side:
    """The very steps that `vitspur train` runs."""
    model, _ = loading.load("vit_b16", weights)
    mesh = sharding.data_mesh()
    micro_batch = devices.micro_batch_that_fits(model.network, model.image_size, devices.memory_limit())
    layout = sharding.BatchLayout(mesh, len(batch["label"]), micro_batch)
    whole = sharding.BatchLayout(mesh, len(batch["label"]), len(batch["label"]))
    sgd = optimizer.sgd(lambda _: LEARNING_RATE, CLIP_NORM)
    train_step = steps.make_train_step(model.network, model.normalisation, sgd, mesh)
    eval_step = metrics.make_eval_step(model.network, model.normalisation, 1, mesh)
    state = jax.device_put(steps.initial_state(model.params, sgd), sharding.replicated(mesh))

    def inference() -> np.ndarray:
        return np.asarray(eval_step(state.params, whole.put_eval(batch))[1])

    def training() -> np.ndarray:
        nonlocal state
        state, measured = jax.block_until_ready(train_step(state, layout.put_train(batch), 0))
        return np.asarray(measured["loss"])

    return Side(inference, training)


def compare(job: str, sides: dict[str, Side], rounds: int, images: int) -> str:
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for index in range(rounds):
        outputs = []
        # Who goes first alternates too, as a shared machine's speed drifts.
        for name in sorted(sides, reverse=index % 2 == 1):
            call = getattr(sides[name], job)
            # Real steps run back to back. The first call after the other side's turn pays for cold memory.
            call()
            started = time.perf_counter()
            outputs.append([call() for _ in range(TIMED_CALLS)])
            rates[name].append(TIMED_CALLS * images / (time.perf_counter() - started))
        np.testing.assert_allclose(outputs[0], outputs[1], atol=1e-3, err_msg=f"the two sides differ in {job}")
    ratios = [ours / theirs for ours, theirs in zip(rates["vitspur"], rates["pytorch"], strict=True)]
    medians = (statistics.median(values) for values in (rates["vitspur"], rates["pytorch"], ratios))
    return "| {} | {:.2f} | {:.2f} | {:.2f}x | {:.2f} to {:.2f} |".format(job, *medians, min(ratios), max(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    compiling.run_cpu_steps_inline()
    compiling.keep_cpu_scratch_memory()  # For the whole process, so PyTorch gains from it too.
    transformers.logging.disable_progress_bar()

    count, size = args.batch_size, args.image_size
    batch = {
        "image": np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8),
        "label": np.arange(count, dtype=np.int32) % 2,
        "attribute": np.zeros(count, np.int32),
    }
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=size))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        sides = {"vitspur": vitspur_side(folder, batch), "pytorch": pytorch_side(model, batch)}

    print(
        f"ViT-B/16, {size} px, batch {count}, {torch.get_num_threads()} threads, medians of {args.rounds} rounds. "
        f"Python {platform.python_version()}, JAX {jax.__version__}, PyTorch {torch.__version__}, "
        f"transformers {transformers.__version__}.\n"
    )
    print("| Job | vitspur, images/s | PyTorch, images/s | Ratio | Range of the ratio |\n|---|---|---|---|---|")
    for job in Side._fields:
        print(compare(job, sides, args.rounds, count))


if __name__ == "__main__":
    main()
