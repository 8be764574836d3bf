"""What a GPU changes, with stand-ins for the card. `benchmarks/gpu_compile` has the real compiler."""

import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest
from helpers import train_flags

from vitspur.devices import hardware
from vitspur.training import steps


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("gpu", "7.5", "float32"),  # T4
        ("gpu", "7.0", "float32"),  # V100
        ("gpu", "8.0", "bfloat16"),  # A100
        ("gpu", "12.0", "bfloat16"),
        ("gpu", "gfx90a", "bfloat16"),
        ("tpu", "", "bfloat16"),
        ("cpu", "", "float32"),
    ],
)
def test_auto_precision_is_bfloat16_only_where_the_device_has_it(platform, capability, dtype):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    assert hardware.compute_dtype("auto", device) == dtype


@pytest.mark.parametrize("kind", [ValueError, jax.errors.JaxRuntimeError])
def test_running_out_of_memory_gives_advice(birds, tmp_path, command, monkeypatch, kind):
    def step(*_):
        raise kind("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.")

    monkeypatch.setattr(steps, "make_train_step", lambda *_, **__: step)
    done = command(*train_flags(birds, tmp_path))
    assert done.status == 1
    assert "ran out of memory" in done.stderr and "train.micro_batch_size" in done.stderr


def test_an_audit_leaves_the_gpu_to_the_users_model_and_xlas_errors_are_shown(birds, tmp_path):
    model = tmp_path / "model.py"
    model.write_text(
        "import os, sys\n"
        "print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'], os.environ['TF_CPP_MIN_LOG_LEVEL'], flush=True)\n"
        "os._exit(0)\n"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TF_CPP", "XLA_PYTHON"))}
    flags = [f"--data={birds}", f"--model={model}:predict", f"--workdir={tmp_path / 'audit'}"]
    done = subprocess.run([sys.executable, "-m", "vitspur", "audit", *flags], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "false 2", done.stderr
