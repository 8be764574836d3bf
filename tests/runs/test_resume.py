"""Runs that are killed, stopped, repeated or changed."""

import json
import shutil
import signal

import filelock
import numpy as np
import pytest
from helpers import (
    STEPS,
    after_step,
    assert_identical,
    logits,
    refused,
    results,
    run,
    saved_state,
    saved_steps,
    snapshot,
    train_flags,
)
from PIL import Image

from vitspur.weights import google, loading


def kill_after(step, once_saved):
    wait = f"[time.sleep(0.05) for _ in iter(pathlib.Path({str(once_saved)!r}).exists, True)]"
    return after_step(step, f"{wait}; os.kill(os.getpid(), signal.SIGKILL)")


def test_a_killed_and_resumed_run_equals_an_uninterrupted_one(finished, birds, tmp_path):
    workdir = tmp_path / "run"
    flags = train_flags(birds, workdir)
    assert run(*flags, prelude=kill_after(7, once_saved=workdir / "checkpoints/4")).status == -signal.SIGKILL
    assert saved_steps(workdir) == [4]
    assert not (workdir / "results.json").exists()

    assert run(*flags).status == 0
    assert results(workdir)["resumed_from"] == 4
    assert_identical(workdir, finished[0])


def test_a_half_written_checkpoint_is_passed_over(finished, birds, unfinished, command):
    shutil.copytree(unfinished / "checkpoints/8/progress", unfinished / "checkpoints/12.orbax-checkpoint-tmp/progress")
    assert command(*train_flags(birds, unfinished)).status == 0
    assert results(unfinished)["resumed_from"] == 8
    assert_identical(unfinished, finished[0])


@pytest.mark.parametrize(("name", "step"), [("SIGTERM", 6), ("SIGINT", 8), ("SIGTERM", STEPS)])
def test_a_signal_saves_and_exits(finished, birds, tmp_path, command, name, step):
    flags = train_flags(birds, tmp_path / "run")
    stopped = run(*flags, prelude=after_step(step, f"os.kill(os.getpid(), signal.{name})"))
    assert stopped.status == 128 + signal.Signals[name]
    assert f"saved at step {step}" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert saved_steps(tmp_path / "run")[-1] == step

    assert command(*flags).status == 0
    assert results(tmp_path / "run")["resumed_from"] == step
    assert_identical(tmp_path / "run", finished[0])


@pytest.mark.slow
def test_the_best_checkpoint_survives_a_resume(birds, tmp_path, command):
    def flags(name):
        return train_flags(
            birds, tmp_path / name, train__select="best_average", train__eval_every=1, train__checkpoint_every=1
        )

    command(*flags("straight"))
    assert results(tmp_path / "straight")["step"] < STEPS - 2
    stopped = run(*flags("stopped"), prelude=after_step(STEPS - 1, "os.kill(os.getpid(), signal.SIGTERM)"))
    assert stopped.status == 128 + signal.SIGTERM
    assert saved_steps(tmp_path / "stopped") == [results(tmp_path / "straight")["step"], STEPS - 2, STEPS - 1]
    assert command(*flags("stopped")).status == 0
    assert results(tmp_path / "stopped")["resumed_from"] == STEPS - 1
    assert_identical(tmp_path / "stopped", tmp_path / "straight")


@pytest.mark.slow
def test_a_run_resumes_on_other_devices_and_micro_batches(finished, birds, unfinished):
    result = run(*train_flags(birds, unfinished, train__micro_batch_size=2), devices=3)
    assert result.status == 0, result.stderr
    np.testing.assert_allclose(logits(unfinished), logits(finished[0]), atol=2e-5)


def test_a_loss_that_is_not_finite_stops_the_run(birds, tmp_path, command):
    settings = {"train__learning_rate": 1e30, "train__clip_norm": 0, "train__checkpoint_every": 1}
    result = command(*train_flags(birds, tmp_path / "run", **settings))
    assert result.status == 1
    kept = saved_steps(tmp_path / "run")[-1]
    assert f"not finite (nan) at step {kept + 1}. The last good checkpoint, of step {kept}, is kept" in result.stderr
    assert all(np.isfinite(leaf).all() for leaf in saved_state(tmp_path / "run", kept))
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.parametrize("stop_at", [0, 2])
@pytest.mark.slow
def test_a_bad_step_that_is_read_late_is_never_saved(birds, tmp_path, stop_at):
    flags = train_flags(birds, tmp_path, train__learning_rate=1e30, train__clip_norm=0, train__warmup_steps=0)
    result = run(*flags, prelude=after_step(stop_at, "os.kill(os.getpid(), signal.SIGTERM)"))
    assert result.status == 1
    assert "not finite (nan) at step 2. Nothing had been saved yet" in result.stderr
    assert saved_steps(tmp_path) == []


def test_a_last_step_that_ruins_the_model_gives_no_results(birds, tmp_path, command):
    result = command(*train_flags(birds, tmp_path / "run", train__learning_rate=1e30, train__steps=1))
    assert result.status == 1
    assert "not finite" in result.stderr
    assert not (tmp_path / "run/results.json").exists()


def test_a_finished_run_is_reprinted_untouched(finished, birds, command):
    workdir, first = finished
    before = snapshot(workdir)
    assert command(*train_flags(birds, workdir)).stdout == first.stdout
    assert snapshot(workdir) == before


def test_changed_settings_are_refused_by_name(birds, unfinished, command):
    before = snapshot(unfinished)
    result = command(*train_flags(birds, unfinished, train__learning_rate=0.5, seed=3))
    refused(result, "train.learning_rate: 0.03 there, 0.5 now", "seed: 0 there, 3 now")
    assert "train.steps" not in result.stderr
    assert snapshot(unfinished) == before


@pytest.mark.parametrize("change", ["image", "label"])
def test_a_changed_source_is_refused_but_a_moved_one_is_not(finished, birds, tmp_path, command, change):
    source = shutil.copytree(birds, tmp_path / "moved")
    assert command(*train_flags(source, finished[0])).status == 0
    if change == "image":
        Image.new("RGB", (40, 40)).save(source / "001.Bird/1.jpg")
    else:
        metadata = source / "metadata.csv"
        metadata.write_text(metadata.read_text().replace(".jpg,0,", ".jpg,1,", 1))
    refused(command(*train_flags(source, finished[0])), "data.source")


def test_changed_weights_are_refused(birds, tmp_path, command):
    flags = train_flags(birds, tmp_path / "run", model__weights=tmp_path / "w.npz")
    google.write(loading.load("vit_test", "random", seed=1)[0], tmp_path / "w.npz")
    assert command(*flags).status == 0
    google.write(loading.load("vit_test", "random", seed=2)[0], tmp_path / "w.npz")
    refused(command(*flags), "model.weights")


@pytest.mark.parametrize(
    ("file", "key", "value"), [("config", "layer_norm_eps", 0.1), ("preprocessor_config", "image_std", [1, 1, 1])]
)
def test_a_changed_config_beside_the_weights_is_refused(finished, birds, tmp_path, command, file, key, value):
    command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}", "--format=transformers")
    flags = train_flags(birds, tmp_path / "run", model__weights=tmp_path / "model/transformers")
    assert command(*flags).status == command(*flags).status == 0
    path = tmp_path / f"model/transformers/{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    refused(command(*flags), "model.weights: its config had")


def test_a_second_run_in_the_same_folder_is_refused(birds, unfinished):
    with filelock.FileLock(unfinished / ".lock"):
        refused(run(*train_flags(birds, unfinished)), "Another vitspur is running")


def test_a_newer_format_is_refused(birds, unfinished, command):
    config = json.loads((unfinished / "config.json").read_text())
    (unfinished / "config.json").write_text(json.dumps(config | {"format_version": 3}))
    refused(command(*train_flags(birds, unfinished)), "newer vitspur")
