"""Runs and exports that earlier releases stored. A fixture is never regenerated: a new format gets a new one."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from helpers import ROOT, curves, logits, results, save_pixels, saved_state
from oracles import synthetic
from scipy.special import softmax

import vitspur
from vitspur.data import readers

STORED = ROOT / "tests/fixtures/run_format_1"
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


def test_its_checkpoint_can_be_exported(workdir, tmp_path, command):
    (workdir / "results.json").write_text(json.dumps(results(STORED) | {"step": 3}))  # The one that was kept.
    assert command("export", f"--workdir={workdir}", f"--output={tmp_path / 'model'}").status == 0
    model = vitspur.load(tmp_path / "model")
    assert (model.class_names, model.image_size, model.network.gelu) == (("0to3", "4to7"), 32, "erf")
    for exported, saved in zip(reversed(jax.tree.leaves(model.params)), saved_state(STORED, 3)[-2::-1], strict=False):
        np.testing.assert_array_equal(exported, saved)


@pytest.mark.parametrize("name", ["vit_test", "bit_test"])
def test_an_export_computes_what_it_did(name):
    folder = STORED.with_name("export_format_1") / name
    expected = json.loads((folder.parent / "logits.json").read_text())[name]
    for model in (vitspur.load(folder), vitspur.load(name, folder / "model.npz")):
        np.testing.assert_allclose(model.logits(synthetic.pixels(32, seed=0)), expected, atol=1e-5)
    assert vitspur.load(folder).class_names == ("0to3", "4to7")


def test_it_resumes_to_the_result_that_it_had(workdir, command):
    (workdir / "results.json").unlink()
    shutil.rmtree(workdir / "predictions")
    assert command(*FLAGS, f"--workdir={workdir}").status == 0
    assert results(workdir)["resumed_from"] == 3
    np.testing.assert_allclose(logits(workdir, "val"), logits(STORED, "val"), atol=1e-4)
    assert [step for step, _ in curves(workdir)["train/loss"]] == [1, 2, 3, 4, 5, 6]


def test_it_is_not_refused_for_the_analyses_that_a_config_has_gained(workdir, command):
    printed = command(*FLAGS, f"--workdir={workdir}", "--config.eval.attention_distances=1")
    assert printed.status == 0
    assert "`vitspur eval` adds them" in printed.stderr


def test_eval_adds_the_analyses_and_keeps_what_it_stored(workdir, command):
    shutil.copytree(workdir / "checkpoints/3", workdir / "checkpoints/6")  # The fixture has only the earlier one.
    assert command("eval", f"--workdir={workdir}", "--config.eval.splits=test").status == 0
    found = results(workdir)
    assert found["splits"]["val"].items() >= results(STORED)["splits"]["val"].items() and found["verdict"]
    assert (found["consistency"]["random"]["pairs"], found["analyses"]["ood"]["count"]) == (433 * 20, 354)
    assert (workdir / "config.json").read_bytes() == (STORED / "config.json").read_bytes()


@pytest.mark.parametrize(("name", "head"), [("run_version_0_2", "predictions"), ("run_version_0_3", "refit/ridge")])
def test_a_whole_run_opens_evaluates_and_predicts(tmp_path, command, name, head):
    stored = STORED.with_name(name)
    model = tmp_path / "model"
    workdir = shutil.copytree(stored, tmp_path / "run")
    assert command("export", f"--workdir={workdir}", f"--output={model}").status == 0
    digits = readers.read("digits", "").in_split("test")[:40]
    files = [save_pixels(tmp_path / f"{number}.png", digit.image) for number, digit in enumerate(digits)]
    printed = list(csv.DictReader(command("predict", f"--model={model}", *files).stdout.splitlines()))
    scored = list(csv.DictReader((stored / head / "test.csv").read_text().splitlines()))[:40]
    expected = softmax(np.float64([[row["logit_0"], row["logit_1"]] for row in scored]), axis=1).max(axis=1)
    np.testing.assert_allclose([float(row["probability"]) for row in printed], expected, atol=2e-3)
    assert [row["prediction"] for row in printed] == [row["prediction"] for row in scored]

    shutil.rmtree(workdir / "predictions")  # So that they are computed again.
    assert command("eval", f"--workdir={workdir}", "--config.refit.method=ridge_class").status == 0
    np.testing.assert_allclose(logits(workdir), logits(stored), atol=1e-3)
    before = results(stored)
    after = results(workdir)
    assert after["ood"] == before["ood"]
    assert list(after["refit"]) == [*before.get("refit", []), "ridge_class"]
    assert (workdir / "config.json").read_bytes() == (stored / "config.json").read_bytes()


def test_a_run_from_before_the_repairs_is_not_refused_for_their_keys(tmp_path, command):
    workdir = shutil.copytree(STORED.with_name("run_version_0_2"), tmp_path / "run")
    done = command(*FLAGS[:-2], f"--workdir={workdir}", "--config.eval.analyses=ood", "--config.refit.method=best")
    assert done.status == 0 and results(workdir)["finding"] in done.stdout
    assert "`vitspur eval` adds" in done.stderr
