"""`vitspur plan`. libtpu looks for a cloud's metadata server, so here it only ever runs without a network."""

import importlib.util
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest
from helpers import config_flags, refused

from vitspur.devices import flops, sharding, tpus
from vitspur.models import zoo

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
SMALL = {"model__name": "vit_test", "data__image_size": 32, "train__batch_size": 8}
GIB = 2**30


@pytest.fixture(scope="module")
def plan():
    if not os.environ.get("VITSPUR_TEST_LIBTPU"):
        pytest.skip("VITSPUR_TEST_LIBTPU does not name a folder with libtpu")
    if subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("an empty network namespace is not allowed here")

    def call(config, tpu, *flags, **settings):
        path = os.pathsep.join([os.environ["VITSPUR_TEST_LIBTPU"], os.environ.get("PYTHONPATH", "")])
        env = os.environ | {"PYTHONPATH": path, "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
        words = ["plan", f"--config={config}", f"--tpu={tpu}", *flags, *config_flags(settings)]
        command = [*NO_NETWORK, sys.executable, "-m", "vitspur", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return call


def test_a_papers_recipe_compiles_and_fits(plan):
    # The time to compile grows with the micro-batch, to many minutes at the usual 32.
    done = plan("vit_ti16_waterbirds", "v5e-8", "--json", train__micro_batch_size=2)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["chips"] * found["micro_batch"] * found["passes"] >= 512
    assert found["micro_batch"] == found["first_tried"]
    weights_and_momentum = 2 * 4 * 5.5e6
    assert weights_and_momentum < found["peak_bytes"] < found["chip_bytes"] < 16 * GIB


@pytest.fixture
def plan_without_libtpu(command, monkeypatch):
    """The real step is lowered. The stand-in compiler wants a GiB for each image of a pass, and gives up above 4."""

    def compile_step(lowered):
        images = lowered.args_info[0][1]["image"].shape[1]
        if images > 4:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 8.00G exceeds available HBM (4.00G)")
        return SimpleNamespace(memory_analysis=lambda: SimpleNamespace(peak_memory_in_bytes=images * GIB))

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_step)
    monkeypatch.setattr(tpus, "topology_mesh", lambda name: sharding.data_mesh())

    def call(chip_bytes, micro_batch, *flags):
        monkeypatch.setattr(tpus, "chip_bytes", lambda mesh: chip_bytes)
        settings = config_flags(SMALL | {"train__micro_batch_size": micro_batch})
        return command("plan", "--config=vit_b16_waterbirds", "--tpu=V5litepod-1", *flags, *settings)

    return call


def test_a_micro_batch_that_does_not_fit_is_halved(plan_without_libtpu):
    """The compiler refuses 8, and 4 leave no room for the batches that wait."""
    done = plan_without_libtpu(4 * GIB, 8)
    assert done.status == 0, done.stderr
    assert "8 images at a time do not fit. Train with --config.train.micro_batch_size=2." in done.stderr
    assert done.stdout.partition("v5e-1")[2].split()[:5] == ["1", "2", "4", "2.00", "4.00"]


def test_it_fails_if_not_one_image_fits(plan_without_libtpu):
    done = plan_without_libtpu(GIB, 1, "--json")
    assert (done.status, json.loads(done.stdout)["micro_batch"]) == (1, None)
    assert "Not even one image at a time fits v5e-1" in done.stderr


def test_an_unknown_tpu_and_a_missing_compiler_are_named(command, monkeypatch):
    refused(command("plan", "--tpu=v5e-7"), "--tpu cannot be 'v5e-7'", "v5e-8")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    refused(command("plan", "--tpu=v5e-8"), "needs libtpu", "vitspur[tpu]")


def test_flops_are_those_counted_by_hand():
    tokens = 197
    width = 192
    block = 2 * (12 * tokens * width**2 + 2 * tokens**2 * width)
    # The last block has keys and values for all tokens, and the rest for one.
    by_hand = 11 * block + 2 * 2 * tokens * width**2 + 2 * 196 * 768 * width
    network = zoo.lookup("vit_ti16").network.clone(num_classes=2)
    assert flops.per_image(network, 224, training=False) == pytest.approx(by_hand, rel=0.05)
    assert flops.per_image(network, 224, training=True) == pytest.approx(3 * by_hand, rel=0.05)
