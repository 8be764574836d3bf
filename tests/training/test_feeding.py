"""Threads, worker processes and the devices all give a run the same crops."""

import contextlib
import io
import itertools
import os
import signal

import numpy as np
import pytest
from helpers import STEPS, after_step, assert_identical, curves, logits, run, train_flags
from PIL import Image
from sklearn.datasets import load_sample_images

from vitspur import processes
from vitspur.data import pipeline
from vitspur.data.crops import Crop
from vitspur.data.decoded import Decoded
from vitspur.data.formats import images
from vitspur.data.sampling import Sampling
from vitspur.devices import sharding
from vitspur.errors import InputError, VitspurError
from vitspur.training import cropping


@pytest.fixture(scope="module")
def photographs():
    """Wide, tall, and smaller than the crop."""
    china, flower = load_sample_images().images
    cuts = [china[:375, :500], flower[:, 200:420], china[200:240, 100:190], flower[::2, ::2], china[100:, 300:]]
    return [{"image": cut, "label": row, "attribute": row % 2} for row, cut in enumerate(cuts)]


def order(count, first_step=0, own_rows=range(4)):
    return pipeline.Order(Sampling(np.arange(count)).stream(3), 4, first_step, own_rows)


def take(made, steps=3):
    with contextlib.closing(made):
        return list(itertools.islice(made, steps))


@pytest.mark.parametrize("crop", [Crop(96, True), Crop(96, True, 112), Crop(96)], ids=["inception", "bit", "none"])
@pytest.mark.slow
def test_a_crop_on_the_device_is_pillows(photographs, crop):
    decoded = Decoded(photographs, crop)
    layout = sharding.BatchLayout(sharding.data_mesh(), 4, 2)
    stack = cropping.stacked([decoded[row]["image"] for row in range(5)])
    on_device = cropping.make_crop(stack, 96, layout)
    pillows = take(pipeline.in_threads(decoded, order(5, 7), 4), 10)
    for expected, drawn in zip(pillows, take(pipeline.boxes(crop, stack.shapes, order(5, 7)), 10), strict=True):
        rows = drawn[:, 0]
        boxes = drawn[:, 1:] + stack.starts[drawn[:, :1]] * np.int32([0, 1, 0, 1])
        found = on_device(layout.put_train({"image": boxes.astype(np.int32), "label": rows})["image"])
        errors = np.abs(np.asarray(found, int).reshape(4, 96, 96, 3) - expected["image"])
        assert rows.tolist() == expected["label"].tolist()
        assert errors.mean((1, 2, 3)).max() < 0.6 and errors.max() <= (3 if crop == Crop(96, True) else 0)


@pytest.mark.parametrize("own_rows", [range(4), [1, 2, 3], []])
@pytest.mark.slow
def test_worker_processes_make_the_threads_batches(photographs, own_rows):
    decoded = Decoded(photographs, Crop(32, True))
    steps = order(5, 2, own_rows)
    np.testing.assert_equal(
        take(pipeline.in_processes(decoded, steps, 6, 2)), take(pipeline.in_threads(decoded, steps, 6))
    )


def test_a_workers_error_or_death_reaches_the_caller():
    def refuse(_):
        raise InputError("not an image")

    with pytest.raises(InputError, match="not an image"):
        list(processes.in_order(refuse, range(9), 1))
    with pytest.raises(VitspurError, match="ended unexpectedly"):
        list(processes.in_order(os._exit, [3] * 9, 1))


@pytest.fixture
def decodes(monkeypatch):
    calls = []
    decode = images.decode
    monkeypatch.setattr(images, "decode", lambda file: calls.append(1) or decode(file))
    return calls


def test_images_are_decoded_once_as_far_as_there_is_room(photographs, decodes):
    for room, expected in ((1 << 30, 5), (photographs[0]["image"].nbytes, 1 + 3 * 4)):
        decodes.clear()
        decoded = Decoded(photographs, Crop(32, True), memory=room)
        assert [decoded[row]["label"] for row in [*range(5)] * 3] == [*range(5)] * 3 and len(decodes) == expected


def test_a_large_photograph_is_decoded_once_for_all_runs(photographs, decodes):
    large = Image.fromarray(photographs[0]["image"]).resize((1600, 1200), Image.Resampling.BICUBIC)
    large.save(file := io.BytesIO(), "JPEG")
    examples = [{"image": file.getvalue(), "label": 0, "attribute": 0}]
    crop = Crop(96, True, reduces=True)
    first, second = (Decoded(examples, crop, ["a large photograph"])[0]["image"] for _ in range(2))
    assert len(decodes) == 1 and first.shape == (192, 256, 3) and (first == second).all()

    errors = []
    whole = Image.open(file)
    for seed in range(20):
        box = np.array(crop.box(256, 192, np.random.default_rng(seed))) * 1600 / 256
        pillows = whole.resize((96, 96), Image.Resampling.BILINEAR, tuple(box))
        errors.append(np.abs(crop(first, np.random.default_rng(seed)).astype(int) - pillows).mean())
    assert np.mean(errors) < 2


@pytest.mark.slow
def test_a_run_may_go_on_in_worker_processes(finished, unfinished, birds, command):
    result = command(*train_flags(birds, unfinished, data__cropping="processes"))
    assert result.status == 0, result.stderr
    assert_identical(unfinished, finished[0])


@pytest.mark.slow
def test_a_run_that_crops_on_its_devices_learns_the_same_and_resumes_exactly(finished, birds, tmp_path):
    straight, resumed = (train_flags(birds, tmp_path / name, data__cropping="device") for name in "ab")
    stop = after_step(5, "os.kill(os.getpid(), signal.SIGTERM)")
    statuses = [
        run(*flags, devices=3, prelude=code).status for flags, code in ((straight, ""), (resumed, stop), (resumed, ""))
    ]
    assert statuses == [0, 128 + signal.SIGTERM, 0]
    assert_identical(tmp_path / "b", tmp_path / "a")
    losses = [np.array(curves(workdir)["train/loss"]) for workdir in (tmp_path / "a", finished[0])]
    assert len(losses[0]) == STEPS
    np.testing.assert_allclose(*losses, atol=2e-3)
    np.testing.assert_allclose(logits(tmp_path / "a"), logits(finished[0]), atol=3e-3)  # A pixel may differ by a level.
