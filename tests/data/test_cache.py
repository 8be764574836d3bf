"""The cache spares a second start its work, notices changes, and mends itself."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import logits, make_waterbirds, prepare_flags, refused, run_afresh, save_noise, snapshot, train_flags

from vitspur.data import scanning
from vitspur.data.formats import images


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scanning, "SETTLING_NANOSECONDS", 0)
    return tmp_path / "cache"


def test_a_second_scan_reads_only_a_file_that_has_changed(tmp_path, monkeypatch):
    paths = [save_noise(tmp_path / f"{number}.bmp", number) for number in range(5)]
    first = scanning.scan(paths, int)[0]["sha256"]
    read = []
    levels = images.levels
    monkeypatch.setattr(images, "levels", lambda content: read.append(content) or levels(content))
    assert (scanning.scan(paths, int)[0]["sha256"] == first).all() and not read

    before = paths[3].stat()
    while paths[3].stat().st_ctime_ns == before.st_ctime_ns:  # The same size and time, as `cp -p` may leave them
        os.utime(save_noise(paths[3], 99), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.flatnonzero(scanning.scan(paths, int)[0]["sha256"] != first).tolist() == [3]
    assert read == [paths[3].read_bytes()]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flipped(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut, flipped, Path.unlink])
@pytest.mark.slow
def test_any_damaged_file_is_made_again_with_one_line(birds, tmp_path, cache, command, damage):
    def train(name):
        result = command(*train_flags(birds, tmp_path / name, train__frozen=True, train__steps=1))
        assert result.status == 0, result.stderr
        return logits(tmp_path / name), result.stderr.count("is damaged")

    expected, _ = train("sound")
    patterns = ["datasets/**/*test*array_record*", "datasets/**/features.json", "features/**/*.npy", "scans/*.npy"]
    for number, pattern in enumerate(patterns):
        damage(min(cache.glob(pattern)))
        found, notices = train(str(number))
        np.testing.assert_array_equal(found, expected)
        assert notices == (damage is not Path.unlink or pattern.startswith("datasets")), pattern


def test_the_command_shows_the_room_and_clears_only_its_own(birds, cache, command):
    command(*prepare_flags(birds))
    (mine := cache / "datasets/mine/notes.txt").parent.mkdir()
    mine.write_text("not vitspur's")

    def shown(*flags):
        return dict(re.findall(r"^(\w+):.* ([\d.]+ \w+) *$", command("cache", *flags).stdout, re.MULTILINE))

    sizes = shown()
    assert next(iter(sizes)) == "datasets" and sizes["scans"] != "0 bytes"
    assert shown("--clear", "datasets") == sizes | {"datasets": "0 bytes"}
    refused(command("cache", "--clear", "dataset"), "datasets")
    assert set(shown("--clear").values()) == {"0 bytes"} and list(snapshot(cache)) == [mine]
    assert command(*prepare_flags(birds)).status == 0


LOADED = """
import atexit, sys
atexit.register(lambda: print("loaded:", *{"jax", "tensorflow_datasets", "matplotlib"} & {*sys.modules}))
"""


@pytest.mark.parametrize("kind", ["train", "audit", "score", "prepare"])
def test_bad_input_is_refused_before_the_slow_imports(tmp_path, kind):
    (table := tmp_path / "t.csv").write_text("path,label\n1.jpg,a\n2.jpg,\n")
    flags = {
        "train": train_flags(table, tmp_path / "run", "own_data"),
        "audit": ["audit", f"--data={table}", f"--workdir={tmp_path / 'run'}"],
        "score": ["score", table],
        "prepare": prepare_flags(table, "own_data"),
    }
    refused(result := run_afresh(*flags[kind], prelude=LOADED), "t.csv")
    assert result.stdout == "loaded:\n"


@pytest.mark.parametrize("model", ["none.onnx", "none.py:scores", "./none", "none/", "net.pt"])
def test_so_is_a_model_that_cannot_be_opened(birds, tmp_path, model):
    for flags in (["audit", f"--data={birds}", f"--workdir={tmp_path / 'audit'}"], ["predict", birds]):
        refused(result := run_afresh(*flags, f"--model={model}", prelude=LOADED), "--model:")
        assert result.stdout == "loaded:\n"


def test_a_cached_prepare_needs_none_of_them_either(tmp_path, command):
    flags = prepare_flags(make_waterbirds(tmp_path / "birds") / "metadata.csv", "own_data", data__label_column="y")
    assert command(*flags).status == 0
    assert run_afresh(*flags, prelude=LOADED).stdout.endswith("loaded:\n")
