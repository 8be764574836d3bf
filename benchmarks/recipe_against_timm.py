"""Runs a shortened CelebA recipe, with the paper's random head and dropout, in vitspur and in timm over several seeds.

    python benchmarks/recipe_against_timm.py FACES runs/recipe_against_timm

The two share only the weights and the list of images: each draws its own head, batches, crops and dropout.
Each run's figures are stored as it ends, so the same command goes on after a stop.
"""

import argparse
import dataclasses
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur.data import readers
from vitspur.data.records import Record, labels_and_attributes

WEIGHTS = "timm/vit_small_patch16_224.augreg_in21k"
IMAGE_SIZE = 128
STEPS = 100
WARMUP_STEPS = 10
BATCH_SIZE = 32
LEARNING_RATE = 0.005
DROPOUT = 0.1
LATE_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Outcome:
    late_loss: float  # the mean over the last `LATE_STEPS`
    average: float
    groups: list[float]


def with_vitspur(faces: Path, seed: int, workdir: Path) -> Outcome:
    from vitspur.results.history import curve
    from vitspur.training.checkpoints import read_history

    settings = {
        "seed": seed,
        "model.weights": WEIGHTS,
        "data.source": faces,
        "data.image_size": IMAGE_SIZE,
        "train.steps": STEPS,
        "train.warmup_steps": WARMUP_STEPS,
        "train.batch_size": BATCH_SIZE,
        "train.learning_rate": LEARNING_RATE,
        "train.eval_every": 0,
        "eval.splits": "test",
        "eval.analyses": "",
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "vitspur.main", "--config=vit_s16_celeba", f"--workdir={workdir}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    test = json.loads((workdir / "results.json").read_text())["splits"]["test"]
    losses = list(curve(read_history(workdir.absolute() / "checkpoints"), "train/loss").values())
    groups = [group["accuracy"] for group in test["groups"].values()]
    return Outcome(statistics.mean(losses[-LATE_STEPS:]), test["average"], groups)


def with_timm(faces: Path, seed: int) -> Outcome:
    import torch
    from torchvision import transforms

    source = readers.read("celeba", str(faces))
    torch.manual_seed(seed)
    model = _timm_model()
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, _share_of_peak_rate)
    training = source.in_split("train")
    crop = transforms.RandomResizedCrop(IMAGE_SIZE, scale=(0.05, 1.0))
    order = torch.utils.data.RandomSampler(training, num_samples=STEPS * BATCH_SIZE)

    losses = []
    model.train()
    for rows in torch.utils.data.BatchSampler(order, BATCH_SIZE, drop_last=True):
        batch = [training[row] for row in rows]
        labels = torch.tensor([record.label for record in batch])
        loss = torch.nn.functional.cross_entropy(model(_pixels(batch, crop)), labels)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())

    model.eval()
    test = source.in_split("test")
    resize = transforms.Resize((IMAGE_SIZE, IMAGE_SIZE))
    with torch.inference_mode():
        starts = range(0, len(test), BATCH_SIZE)
        logits = torch.cat([model(_pixels(test[start : start + BATCH_SIZE], resize)) for start in starts])
    classes, attributes = labels_and_attributes(test)
    right = logits.argmax(dim=1).numpy() == classes
    groups = [float(right[(classes == label) & (attributes == value)].mean()) for label, value in np.ndindex(2, 2)]
    return Outcome(statistics.mean(losses[-LATE_STEPS:]), float(right.mean()), groups)


def _timm_model() -> Any:
    """Returns what `create_model(drop_rate=0.1, img_size=...)` and `reset_classifier` gave in timm 0.5."""
    import timm

    name = f"hf-hub:{WEIGHTS}"
    model = timm.create_model(name, pretrained=True, img_size=IMAGE_SIZE, pos_drop_rate=DROPOUT, proj_drop_rate=DROPOUT)
    # Today's timm antialiases the position grid as it resizes it.
    published = timm.create_model(name, pretrained=True).pos_embed.data
    model.pos_embed.data = timm.layers.resample_abs_pos_embed(published, model.patch_embed.grid_size, antialias=False)
    model.reset_classifier(2)
    return model


def _share_of_peak_rate(step: int) -> float:
    if step < WARMUP_STEPS:
        return step / WARMUP_STEPS
    return (1 + math.cos(math.pi * (step - WARMUP_STEPS) / (STEPS - WARMUP_STEPS))) / 2


def _pixels(records: list[Record], transform: Any) -> Any:
    import torch
    from torchvision.transforms.functional import to_tensor

    images = [to_tensor(transform(Image.open(str(record.image)).convert("RGB"))) for record in records]
    return 2 * torch.stack(images) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path, help="CelebA in the authors' layout")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--sides", nargs="+", choices=["vitspur", "timm"], default=["vitspur", "timm"])
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    print("| | Seed | Late loss | Average | Worst group | Groups |\n|---|---|---|---|---|---|")
    for side in args.sides:
        for seed in range(args.seeds):
            stored = args.output / f"{side}_{seed}.json"
            if not stored.exists():
                if side == "timm":
                    outcome = with_timm(args.faces, seed)
                else:
                    outcome = with_vitspur(args.faces, seed, stored.with_suffix(""))
                stored.write_text(json.dumps(dataclasses.asdict(outcome)))
            outcome = Outcome(**json.loads(stored.read_text()))
            groups = ", ".join(f"{accuracy:.1%}" for accuracy in outcome.groups)
            figures = f"{outcome.late_loss:.2f} | {outcome.average:.1%} | {min(outcome.groups):.1%} | {groups}"
            print(f"| {side} | {seed} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
