"""`vitspur plan`. libtpu looks for a cloud's metadata server, so here it only ever runs without a network."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest
from helpers import config_flags, refused

from vitspur.models import zoo
from vitspur.training import flops

NO_NETWORK = ["unshare", "--map-root-user", "--net"]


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
    done = plan("vit_ti16_waterbirds", "v5e-8", "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["chips"] * found["micro_batch"] * found["passes"] >= 512
    assert found["micro_batch"] == found["first_tried"]
    weights_and_momentum = 2 * 4 * 5.5e6
    assert weights_and_momentum < found["peak_bytes"] < found["chip_bytes"] < 16 * 2**30


def test_a_micro_batch_that_does_not_fit_is_halved(plan):
    huge = {"model__name": "bit_test", "data__image_size": 1024, "train__batch_size": 4096}
    done = plan("bit_m_r50x1_waterbirds", "V5litepod-8", train__micro_batch_size=512, **huge)
    assert done.returncode == 0, done.stderr
    assert "512 images at a time do not fit. Train with --config.train.micro_batch_size=" in done.stderr
    assert "GiB per chip" in done.stdout


def test_an_unknown_tpu_and_a_missing_compiler_are_named(command, monkeypatch):
    refused(command("plan", "--tpu=v5e-7"), "--tpu cannot be 'v5e-7'", "v5e-8")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    refused(command("plan", "--tpu=v5e-8"), "needs libtpu", ".[tpu]")


def test_flops_are_those_counted_by_hand():
    tokens, width = 197, 192
    block = 2 * (12 * tokens * width**2 + 2 * tokens**2 * width)
    # The last block has keys and values for all tokens, and the rest for one.
    by_hand = 11 * block + 2 * 2 * tokens * width**2 + 2 * 196 * 768 * width
    network = zoo.lookup("vit_ti16").network.clone(num_classes=2)
    assert flops.per_image(network, 224, training=False) == pytest.approx(by_hand, rel=0.05)
    assert flops.per_image(network, 224, training=True) == pytest.approx(3 * by_hand, rel=0.05)
