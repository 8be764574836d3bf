"""What release 0.3.0 (c06dd90) stored opens, and its seeded runs repeat. That commit made the fixtures."""

import csv
import shutil

import numpy as np
import pytest
from helpers import ROOT, config_flags, curves, logits, results, save_pixels
from scipy.special import softmax

from vitspur.config import flatten
from vitspur.data import readers

STORED = ROOT / "tests/fixtures/release_0_3_0"
TINY = {"data__name": "digits", "data__image_size": 32, "train__steps": 6, "train__batch_size": 8}
TINY |= {"train__eval_every": 2, "train__checkpoint_every": 0}
VIT = ["train", "--config=vit_b16_waterbirds", *config_flags(TINY | {"model__name": "vit_test"})]
BIT = ["train", "--config=bit_m_r50x1_waterbirds", *config_flags(TINY | {"model__name": "bit_test"})]
ANALYSED = config_flags({"eval__recolourings": 1, "eval__attention_distances": 0, "refit__method": "ridge"})
FROZEN = config_flags({"train__frozen": True, "train__select": "best_average", "data__drop_minority": 0.5})


def stored_logits(path):
    return np.float64([row[4:] for row in list(csv.reader(path.read_text().splitlines()))[1:]])


def assert_as_released(workdir):
    for name in ("predictions/val.csv", "predictions/test.csv", "refit/ridge/test.csv"):
        np.testing.assert_allclose(
            *(stored_logits(run / name) for run in (workdir, STORED / "finished")), rtol=0, atol=1e-5
        )
    now = flatten(results(workdir))
    then = flatten(results(STORED / "finished"))
    for key in then.keys() - {"format_version", "resumed_from", "refit.ridge.head_sha256", "finding", "notes"}:
        assert now[key] == pytest.approx(then[key], abs=1e-4), key


@pytest.mark.parametrize(("flags", "name"), [(BIT, "bit_val.csv"), (VIT + FROZEN, "frozen_val.csv")])
def test_a_seeded_run_gives_the_same_logits(tmp_path, command, flags, name):
    assert command(*flags, "--config.eval.analyses=", f"--workdir={tmp_path}").status == 0
    np.testing.assert_allclose(logits(tmp_path, "val"), stored_logits(STORED / name), rtol=0, atol=1e-5)


def test_a_seeded_vit_gives_the_same_results(tmp_path, command):
    printed = command(*VIT, *ANALYSED, f"--workdir={tmp_path}")
    assert_as_released(tmp_path)
    found = results(tmp_path)
    page = (tmp_path / "report.html").read_text()
    parts = [found["consistency"][name]["joint"] for name in ("random", "bw")]
    assert f"Both are right in {parts[0]:.1%} and {parts[1]:.1%}." in page
    assert "\nrandom " in printed.stdout and "\nbw " in printed.stdout and "866 pairs" not in page
    masked = found["masked_attention"]["0"]
    assert masked["consistency"] == pytest.approx((masked["consistency_random"] + masked["consistency_bw"]) / 2)
    assert "consistency, random" in printed.stdout and f"{masked['consistency_bw']:.1%}" in printed.stdout


def test_its_stopped_run_resumes(tmp_path, command):
    workdir = shutil.copytree(STORED / "stopped", tmp_path / "run")
    assert command(*VIT, *ANALYSED, f"--workdir={workdir}").status == 0
    assert results(workdir)["resumed_from"] == 3
    assert [step for step, _ in curves(workdir)["train/loss"]] == [1, 2, 3, 4, 5, 6]
    assert_as_released(workdir)


@pytest.mark.parametrize("lost", [[], ["predictions", "analyses"]])
def test_its_finished_run_is_reprinted_and_evaluated(tmp_path, command, lost):
    workdir = shutil.copytree(STORED / "finished", tmp_path / "run")
    assert "consistency, random and bw pooled" in command(*VIT, *ANALYSED, f"--workdir={workdir}").stdout
    for name in lost:
        shutil.rmtree(workdir / name)
    arrays = {path: path.stat().st_mtime_ns for path in workdir.glob("analyses/*.np?")}
    assert command("eval", f"--workdir={workdir}").status == 0
    assert_as_released(workdir)
    assert arrays == {path: path.stat().st_mtime_ns for path in arrays}


def test_its_export_predicts_and_is_made_again(tmp_path, command):
    digits = readers.read("digits", "").in_split("test")[:40]
    files = [save_pixels(tmp_path / f"{number}.png", digit.image) for number, digit in enumerate(digits)]
    printed = csv.DictReader(command("predict", f"--model={STORED / 'export'}", *files).stdout.splitlines())
    expected = softmax(stored_logits(STORED / "finished/refit/ridge/test.csv")[:40], axis=1).max(axis=1)
    np.testing.assert_allclose([float(row["probability"]) for row in printed], expected, atol=1e-4)
    assert command("export", f"--workdir={STORED / 'finished'}", f"--output={tmp_path / 'model'}").status == 0
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "model" / name).read_bytes() == (STORED / "export" / name).read_bytes()
