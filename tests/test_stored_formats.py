"""Runs that earlier releases stored. A fixture is never regenerated: a new format gets a new one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import curves, logits, results

STORED = Path(__file__).parent / "fixtures" / "run_format_1"
FLAGS = [
    "train",
    "--config=vit_b16_waterbirds",
    "--config.model.name=vit_test",
    "--config.data.name=digits",
    "--config.data.image_size=32",
    "--config.train.steps=6",
    "--config.train.batch_size=8",
    "--config.train.checkpoint_every=3",
    "--config.eval.splits=val",
]


@pytest.fixture
def workdir(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


def test_it_is_reprinted(workdir, command):
    printed = command(*FLAGS, f"--workdir={workdir}")
    assert results(STORED)["finding"] in printed.stdout
    assert "stored results" in printed.stderr


def test_it_resumes_to_the_result_that_it_had(workdir, command):
    (workdir / "results.json").unlink()
    shutil.rmtree(workdir / "predictions")
    assert command(*FLAGS, f"--workdir={workdir}").status == 0
    assert results(workdir)["resumed_from"] == 3
    np.testing.assert_allclose(logits(workdir, "val"), logits(STORED, "val"), atol=1e-4)
    assert [step for step, _ in curves(workdir)["train/loss"]] == [1, 2, 3, 4, 5, 6]
