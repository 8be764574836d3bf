import contextlib
import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from forked import Forked
from PIL import Image

ROOT = Path(__file__).parent.parent
# By group: landbird/land, landbird/water, waterbird/land, waterbird/water. No total divides by 2, 3 or 4.
COUNTS = {0: (19, 3, 2, 13), 1: (4, 3, 3, 3), 2: (7, 6, 5, 5)}
STEPS = 12
ALL_ANALYSES = "consistency,masked_attention,rollout,ood"


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


def make_waterbirds(folder, counts=COUNTS):
    """A small set in Waterbirds' layout: a light or dark square on green or blue."""
    rng = np.random.default_rng(0)
    (folder / "001.Bird").mkdir(parents=True)
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    cases = [(split, group) for split, groups in counts.items() for group in np.repeat(range(4), groups)]
    for number, (split, group) in enumerate(rng.permutation(cases), start=1):
        label, place = divmod(group, 2)
        pixels = rng.integers(0, 60, (rng.integers(36, 48), rng.integers(36, 48), 3), np.uint8)
        pixels[..., 1 + place] += 150
        pixels[12:24, 12:24] = 200 * label
        Image.fromarray(pixels).save(folder / f"001.Bird/{number}.jpg")
        lines.append(f"{number},001.Bird/{number}.jpg,{label},{split},{place},/o/ocean/{number}.jpg")
    (folder / "metadata.csv").write_text("\n".join(lines) + "\n")
    return folder


def make_mnist(folder):
    """MNIST's four files, with 160 and 24 images of noise."""
    rng = np.random.RandomState(0)
    folder.mkdir(parents=True, exist_ok=True)
    for part, count in (("train", 160), ("t10k", 24)):
        digits = np.uint8([0, 1, 0, 1, 0, 1, 5, 9] * (count // 8))
        for kind, values in (("images-idx3", rng.randint(0, 2, (count, 6, 6), np.uint8)), ("labels-idx1", digits)):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (folder / f"{part}-{kind}-ubyte").write_bytes(header + values.tobytes())
    return folder


def make_probes(folder, birds):
    """For a set from `make_waterbirds`: its pairs, OOD scenes and masks, in the paper's layouts."""
    rng = np.random.default_rng(1)
    listed = (birds / "metadata.csv").read_text()
    for line in listed.splitlines()[1:]:
        _, name, label, *_ = line.split(",")
        size = Image.open(birds / name).size[::-1]
        mask = np.zeros(size, np.uint8)
        mask[12:24, 12:24] = 255
        save_pixels((folder / "segmentations" / name).with_suffix(".png"), mask)
        for channel, place in enumerate(("land", "water"), start=1):
            pixels = rng.integers(0, 60, (*size, 3), np.uint8)
            pixels[..., channel] += 150
            if len(list(folder.glob(f"placesbg/{place}/*"))) < 7:
                save_pixels(folder / "placesbg" / place / Path(name).name, pixels)
            pixels[mask > 0] = 200 * (int(label) ^ (rng.random() < 0.2))  # Some mislead, so that pairs flip both ways.
            save_pixels(folder / f"waterbird_bg/{place}_bg/images" / name, pixels)
    (folder / "waterbird_bg/metadata.csv").write_text(listed)
    return {
        "data__pairs": folder / "waterbird_bg",
        "data__ood": folder / "placesbg",
        "data__masks": folder / "segmentations",
    }


def train_flags(source, workdir, config="vit_b16_waterbirds", **overrides):
    """The paper's recipe, with its crops and dropout, made tiny. In a key, `__` stands for a dot."""
    settings = {
        "model__name": "vit_test",
        "data__source": source,
        "data__image_size": 32,
        "train__steps": STEPS,
        "train__batch_size": 10,
        "train__eval_every": 4,
        "train__checkpoint_every": 4,
        "eval__analyses": "",
    } | overrides
    return ["train", f"--config={config}", f"--workdir={workdir}", *config_flags(settings)]


def config_flags(settings):
    return [f"--config.{key.replace('__', '.')}={value}" for key, value in settings.items()]


def prepare_flags(source, config="vit_b16_waterbirds", **settings):
    return "prepare", f"--config={config}", *config_flags({"data__source": source} | settings)


def printed_counts(result):
    """The group table: train, val and test counts by group."""
    assert result.status == 0, result.stderr
    rows = re.findall(r"^(\S.*?) +([\d,]+) +([\d,]+) +([\d,]+) +[\d.]+%", result.stdout, re.MULTILINE)
    return {name: tuple(int(count.replace(",", "")) for count in counts) for name, *counts in rows}


def save_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def save_noise(path, seed, size=(12, 10)):
    return save_pixels(path, np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8))


def start(*flags, env=None, prelude="", **options):
    """The real command, in its own process. `prelude` is code to run there first."""
    program = ["-c", f"{prelude}\nimport runpy; runpy.run_module('vitspur', run_name='__main__')"]
    return subprocess.Popen(
        [sys.executable, *(program if prelude else ["-m", "vitspur"]), *map(str, flags)],
        env=os.environ | (env or {}),
        **{"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def run(*flags, **options):
    """The real command, in a forked process. See `Forked` for the options."""
    return Result(*Forked(*flags, **options).result())


def run_afresh(*flags, **options):
    """The real command, in a new interpreter: for what depends on its imports, its environment or its streams."""
    with start(*flags, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
    return Result(process.returncode, stdout, stderr)


def refused(result, *phrases):
    assert result.status == 2, result
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr, result.stderr


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def predictions(workdir, split="test"):
    with (workdir / "predictions" / f"{split}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def logits(workdir, split="test"):
    rows = predictions(workdir, split)
    return np.array([[cell for name, cell in row.items() if name.startswith("logit_")] for row in rows], np.float32)


def curves(workdir):
    """As TensorBoard's own reader sees them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(workdir / "tensorboard")).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def saved_steps(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").glob("*") if path.name.isdigit())


def saved_state(workdir, step):
    """The leaves of a checkpoint, read with Orbax alone."""
    import jax
    import orbax.checkpoint as ocp

    with ocp.PyTreeCheckpointer() as reader:
        folder = workdir / "checkpoints" / str(step) / "state"
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(folder).item_metadata.tree)
        return jax.tree.leaves(reader.restore(folder, restore_args=as_numpy))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def after_step(step, code):
    """Code for the run's own process to execute once it has dispatched `step`: no race decides where a signal lands."""
    return f"""
import os, signal, time, pathlib
from vitspur.training.monitoring import Monitor
dispatched = Monitor.dispatched
def hooked(self, step, measured):
    dispatched(self, step, measured)
    if step == {step}:
        {code}
Monitor.dispatched = hooked
"""


def assert_identical(workdir, reference):
    for resumed, straight in zip(saved_state(workdir, STEPS), saved_state(reference, STEPS), strict=True):
        np.testing.assert_array_equal(resumed, straight)
    assert (workdir / "predictions/test.csv").read_bytes() == (reference / "predictions/test.csv").read_bytes()
    assert results(workdir) | {"resumed_from": None} == results(reference)
    assert untimed_curves(workdir) == untimed_curves(reference)


def untimed_curves(workdir):
    return {tag: points for tag, points in curves(workdir).items() if not tag.startswith("speed/")}


def train_batches(examples, *, size, batch_size, crop, seed, first_step, precrop_size=0, own_rows=None, sampling=None):
    """The input pipeline's endless batches, as a run that crops in threads gets them."""
    from vitspur.data import pipeline
    from vitspur.data.crops import Crop
    from vitspur.data.decoded import Decoded
    from vitspur.data.sampling import Sampling

    stream = (sampling or Sampling(np.arange(len(examples)))).stream(seed)
    order = pipeline.Order(stream, batch_size, first_step, range(batch_size) if own_rows is None else own_rows)
    decoded = Decoded(examples, Crop(size, crop, precrop_size))
    return contextlib.closing(pipeline.in_threads(decoded, order, len(order.own_rows)))


def as_before_the_keys(workdir, *data_keys):
    """Makes a run's config that of a release which had none of these `data.` keys."""
    stored = json.loads((workdir / "config.json").read_text())
    for key in data_keys:
        del stored["data"][key]
    (workdir / "config.json").write_text(json.dumps(stored | {"format_version": 1}))
