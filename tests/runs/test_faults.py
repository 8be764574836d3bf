"""Kills, full disks, damaged checkpoints and rival processes. Nothing half-written may pass for finished."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    assert_identical,
    make_waterbirds,
    prepare_flags,
    printed_counts,
    refused,
    results,
    run,
    saved_steps,
    snapshot,
    start,
    train_flags,
)

from vitspur.training import checkpoints


def killed_at(event, path_has):
    """Code that sends `kill -9` just before the process opens for writing, or renames to, such a path."""
    return f"""
import os, signal, sys
def hook(event, args):
    if event == {event!r} and {path_has!r} in str(args[1 if event == "os.rename" else 0]):
        if event != "open" or "w" in str(args[1]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


def room_for(size):
    """Code after which a file cannot grow beyond `size`: the write fails midway, as on a full disk."""
    return f"import resource as r, sys; sys.dont_write_bytecode = True; r.setrlimit(r.RLIMIT_FSIZE, ({size}, {size}))"


def failed_cleanly(result, *phrases):
    assert result.status == 1 and "Traceback" not in result.stderr, result.stderr
    assert all(phrase in result.stderr for phrase in phrases), result.stderr


@pytest.mark.slow
def test_preparing_survives_a_kill_a_full_disk_and_a_rival(birds, tmp_path, command, monkeypatch):
    expected = printed_counts(command(*prepare_flags(birds)))
    archive = shutil.make_archive(tmp_path / "birds", "gztar", birds)
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    flags = prepare_flags(archive)
    assert run(*flags, prelude=killed_at("open", "Bird/30.jpg")).status == -signal.SIGKILL
    assert run(*flags, prelude=killed_at("open", "dataset_info.json")).status == -signal.SIGKILL
    failed_cleanly(run(*flags, prelude=room_for(8_000)), "Cannot write", "VITSPUR_CACHE")
    assert not [path for path in (tmp_path / "cache/datasets/vitspur_waterbirds").iterdir() if path.is_dir()]

    rivals = [start(*flags) for _ in range(2)]
    outputs = [rival.communicate(timeout=600) for rival in rivals]
    assert [rival.returncode for rival in rivals] == [0, 0], outputs
    assert outputs[0][0] == outputs[1][0]
    assert printed_counts(command(*flags)) == expected


@pytest.mark.slow
def test_a_save_survives_a_kill_and_a_full_disk(finished, birds, unfinished, command):
    flags = train_flags(birds, unfinished)
    assert run(*flags, prelude=killed_at("open", "12.orbax-checkpoint-tmp/progress")).status == -signal.SIGKILL
    assert list(unfinished.glob("checkpoints/12.*")) and saved_steps(unfinished) == [8]
    failed_cleanly(run(*flags, prelude=room_for(30_000)), "Cannot save a checkpoint", "make room")
    assert saved_steps(unfinished) == [8] and not (unfinished / "results.json").exists()

    assert command(*flags).status == 0
    assert results(unfinished)["resumed_from"] == 8
    assert_identical(unfinished, finished[0])


@pytest.mark.slow
def test_a_disk_that_really_fills_gives_one_message(birds, tmp_path):
    mount = 'mount -t tmpfs -o size=280k tmpfs "$0" && exec "$@"'  # Room for one checkpoint, and not for two.
    on_a_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_a_small_disk, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    flags = train_flags(birds, tmp_path / "run")
    done = subprocess.run([*on_a_small_disk, sys.executable, "-m", "vitspur", *flags], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "No space left on device" in done.stderr and "make room" in done.stderr.splitlines()[-1].lower()


def test_an_evaluation_survives_a_kill(finished, tmp_path, command):
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    flags = "eval", f"--workdir={workdir}", "--config.eval.splits=train", "--config.refit.method=ridge"
    assert run(*flags, prelude=killed_at("os.rename", "results.json")).status == -signal.SIGKILL
    assert results(workdir) == results(finished[0])
    assert "refitted" not in command("export", f"--workdir={workdir}", f"--output={tmp_path / 'model'}").stdout
    assert command(*flags).status == 0
    assert results(workdir)["refit"]["ridge"]["train"]["count"] == 37
    assert not list(workdir.rglob("*.partial"))


def test_an_export_survives_a_kill_and_a_full_disk(finished, birds, tmp_path, command):
    flags = "export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}"
    predict = "predict", f"--model={tmp_path / 'model'}", birds / "001.Bird/1.jpg"
    failed_cleanly(run(*flags, prelude=room_for(10_000)), "File too large")
    assert not (tmp_path / "model").exists()
    # At the worst moment: the weights are in place, and the file that vouches for them is not.
    assert run(*flags, prelude=killed_at("os.rename", "model/config.json")).status == -signal.SIGKILL
    refused(command(*predict), "has no config.json")
    assert command(*flags).status == command(*predict).status == 0


def test_taking_back_an_export_deletes_nothing_outside_its_folder(finished, tmp_path, command):
    draft = tmp_path / "model/.vitspur-draft"
    kept = tmp_path / "thesis.tex"
    draft.mkdir(parents=True)
    for path in (kept, draft / "config.json"):
        path.touch()
    (draft / ".moving.json").write_text(json.dumps({"new": ["../thesis.tex", str(kept)]}))
    assert command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}").status == 0
    assert kept.exists()


def largest_file(folder):
    return max(filter(lambda path: path.is_file(), folder.rglob("*")), key=lambda path: path.stat().st_size)


def flip_bits(checkpoint):
    content = bytearray(largest_file(checkpoint).read_bytes())
    content[len(content) // 2] ^= 0x11
    largest_file(checkpoint).write_bytes(content)


def test_a_damaged_last_checkpoint_gives_way_to_the_one_before(finished, birds, tmp_path, command):
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    (workdir / "results.json").unlink()
    flip_bits(workdir / "checkpoints/12")
    done = command(*train_flags(birds, workdir))
    assert "The checkpoint of step 12 is damaged. Falling back to that of step 8." in done.stderr
    assert results(workdir)["resumed_from"] == 8 and (workdir / "checkpoints/12.damaged").is_dir()
    assert_identical(workdir, finished[0])


@pytest.mark.parametrize("name", ["checkpoints/12/progress/metadata", "cost.json"])
def test_a_newer_file_is_neither_taken_for_damaged_nor_replaced(finished, birds, tmp_path, command, name):
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    (workdir / "results.json").unlink()
    newer = json.dumps(json.loads((workdir / name).read_text()) | {"format_version": 3})
    (workdir / name).write_text(newer)
    refused(command(*train_flags(birds, workdir)), "newer vitspur")
    assert (workdir / name).read_text() == newer


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        lambda checkpoint: largest_file(checkpoint).write_bytes(largest_file(checkpoint).read_bytes()[:999]),
        lambda checkpoint: shutil.rmtree(checkpoint / "state/ocdbt.process_0"),
        lambda checkpoint: (checkpoint / "progress/metadata").write_text("{}"),
    ],
    ids=["flipped", "cut", "missing", "emptied"],
)
def test_with_no_sound_checkpoint_nothing_is_touched(birds, unfinished, command, damage):
    damage(unfinished / "checkpoints/8")
    before = snapshot(unfinished / "checkpoints")
    refused(command(*train_flags(birds, unfinished)), "checkpoints/8", "away")
    assert snapshot(unfinished / "checkpoints") == before


def test_tensors_that_orbax_would_restore_are_checked(finished, tmp_path, command, monkeypatch):
    checksums = checkpoints._checksums
    monkeypatch.setattr(checkpoints, "_checksums", lambda state: checksums(state) | {"params/cls": 1})
    refused(
        command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}"), "not those that were saved"
    )


def test_a_damaged_file_of_features_is_computed_again(tmp_path, command, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    source = make_waterbirds(tmp_path / "birds")
    assert command(*train_flags(source, tmp_path / "first", train__frozen=True)).status == 0
    stored = {path: np.load(path) for path in (tmp_path / "cache/features").glob("*.npy")}
    for path in stored:
        path.write_bytes(path.read_bytes()[:-9])
    (tmp_path / "first/results.json").rename(tmp_path / "results.json")
    assert command(*train_flags(source, tmp_path / "first", train__frozen=True)).status == 0
    assert len(stored) == 3 and all(np.array_equal(np.load(path), rows) for path, rows in stored.items())
    assert results(tmp_path / "first") == results(tmp_path)
