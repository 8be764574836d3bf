"""The accelerator check, made small."""

import json
import subprocess
import sys

import pytest
from helpers import ROOT


def check(folder, *flags):
    command = [sys.executable, ROOT / "benchmarks/accelerator_check.py", "--small", f"--output={folder}", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done, json.loads((folder / "results.json").read_text())


@pytest.mark.slow
@pytest.mark.longest
def test_every_stage_passes_on_a_cpu(tmp_path):
    done, results = check(tmp_path, "--limit=600")
    assert done.returncode == 0, done.stdout + done.stderr
    telling = {"oracles": "vit_jax", "precision": "never off by", "train": "Resumed from step", "speed": "| training |"}
    assert list(results) == list(telling)
    assert all(
        results[name]["outcome"] == "passed" and text in results[name]["output"] for name, text in telling.items()
    )


def test_a_stage_that_runs_out_of_time_is_noted_and_the_next_one_starts(tmp_path):
    done, results = check(tmp_path, "--limit=0.001")
    assert done.returncode == 1
    assert [result["outcome"] for result in results.values()] == ["timed out"] * 4
