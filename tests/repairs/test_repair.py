"""Frozen runs, refits, slices, JTT and the repair study, through the commands."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import config_flags, logits, make_waterbirds, predictions, refused, results, run, snapshot, train_flags
from safetensors.numpy import load_file

import vitspur
from vitspur.classifiers.network import FlaxClassifier
from vitspur.commands import config_flags as configs
from vitspur.config import REFIT_METHODS, flatten

COUNTS = {0: (45, 5, 4, 36), 1: (12, 11, 10, 12), 2: (9, 8, 7, 7)}
FROZEN = {"train__frozen": True, "train__steps": 20, "train__batch_size": 16, "train__select": "best_worst_group"}
EVERYTHING = FROZEN | {"refit__method": "best", "eval__slices": "on", "data__holdout": 0.2, "train__sampler": "jtt"}


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture(scope="module")
def flock(tmp_path_factory):
    return make_waterbirds(tmp_path_factory.mktemp("flock"), COUNTS)


@pytest.fixture(scope="module")
def repaired(flock, tmp_path_factory):
    """Read only."""
    workdir = tmp_path_factory.mktemp("repaired") / "run"
    done = run(*train_flags(flock, workdir, **EVERYTHING))
    assert done.status == 0, done.stderr
    return workdir, done


@pytest.fixture
def no_passes(monkeypatch, repaired):
    """The features must come from the cache."""
    monkeypatch.setattr(FlaxClassifier, "_pass", lambda *_: pytest.fail("images were passed through the network"))


def test_what_a_repaired_run_says(repaired):
    workdir, done = repaired
    found = results(workdir)
    heads = found["refit"]
    chosen = found["refitted_head"]
    assert list(heads) == [*REFIT_METHODS, "ridge_all"]
    compared = found["repair"]["heads"]
    assert compared[chosen]["gain"] == max(one["gain"] for one in compared.values())
    assert compared[chosen]["interval"][0] > 0 and list(compared[chosen]["groups"]) == list(
        compared["trained"]["groups"]
    )
    assert heads[chosen]["test"]["worst_group"] > found["splits"]["test"]["worst_group"] + 0.3
    assert f"With the head refitted by {chosen}" in done.stdout
    assert (heads["dfr"]["fitted_on"], heads["dfr"]["val_held_out"]) == ("val", False)
    assert "no longer held out" in heads["dfr"]["method"]
    assert [heads[name]["attribute_from"] for name in ("ridge_class", "ridge_train")] == [["val"], ["train", "val"]]
    assert "18 training images withheld" in done.stdout
    page = (workdir / "report.html").read_text()
    assert all(text in page for text in ("<h2>Slices</h2>", "<h2>Repair</h2>", "the rest of the class"))

    stage = json.loads((workdir / "jtt/errors.json").read_text())
    assert found["training"]["jtt"] == {"steps": 2, "copies": stage["copies"], "errors": len(stage["errors"])}
    assert not (workdir / "jtt/checkpoints").exists()


def test_exports_compute_what_was_scored(repaired, flock, tmp_path, command):
    workdir = repaired[0]
    chosen = results(repaired[0])["refitted_head"]
    images = [flock / row["id"] for row in predictions(workdir)]
    refitted = [[row["logit_0"], row["logit_1"]] for row in read(workdir / "refit" / chosen / "test.csv")]
    for name, flags, expected in (("new", [], np.float32(refitted)), ("old", ["--trained-head"], logits(workdir))):
        done = command("export", f"--workdir={workdir}", f"--output={tmp_path / name}", *flags)
        assert (f"the refitted head, {chosen}" in done.stdout) == (not flags)
        assert ("and the average from" in " ".join(done.stdout.split())) == (not flags)
        model = vitspur.load(tmp_path / name)
        np.testing.assert_allclose(model.logits(model.preprocess(images)), expected, atol=2e-3, rtol=1e-3)
    untouched = vitspur.load("vit_test", image_size=32)
    np.testing.assert_array_equal(model.params["embedding"]["kernel"], untouched.params["embedding"]["kernel"])

    damaged = shutil.copytree(workdir, tmp_path / "damaged")
    shutil.copy(damaged / "refit/afr/head.safetensors", damaged / "refit" / chosen)
    refused(command("export", f"--workdir={damaged}", f"--output={tmp_path / 'no'}"), "not the head")


def test_the_test_labels_have_no_say(repaired, flock, tmp_path, command, no_passes):
    rows = read(shutil.copytree(flock, tmp_path / "flock") / "metadata.csv")
    tested = [row for row in rows if row["split"] == "2"]
    rng = np.random.default_rng(0)
    for column in ("y", "place"):
        for row, value in zip(tested, rng.permutation([row[column] for row in tested]), strict=True):
            row[column] = value
    write(tmp_path / "flock/metadata.csv", rows)
    assert command(*train_flags(tmp_path / "flock", tmp_path / "run", **EVERYTHING)).status == 0

    def fitted_and_chosen(workdir):
        found = results(workdir)
        heads = {name: {**head, "test": None} for name, head in found["refit"].items()}
        slices = [{**one, "test": None, "clearly_worse": None} for one in found["slices"]["found"]]
        table = [(row["id"], row["depth"]) for row in read(workdir / "slices.csv") if row["split"] != "test"]
        assert slices and table
        return found["step"], found["training"], found["refitted_head"], heads, slices, table, logits(workdir).tolist()

    assert results(tmp_path / "run")["splits"]["test"] != results(repaired[0])["splits"]["test"]
    assert fitted_and_chosen(tmp_path / "run") == fitted_and_chosen(repaired[0])


def test_slices_can_be_corrected_and_fed_back(repaired, tmp_path, command, no_passes):
    workdir = shutil.copytree(repaired[0], tmp_path / "run")
    rows = read(workdir / "slices.csv")
    assert len(rows) == sum(map(sum, COUNTS.values())) and {row["labelled_by"] for row in rows} == {"model"}
    for row in rows[::9]:
        row["attribute"] = "=odd"
    corrected = write(workdir / "slices.csv", rows).read_bytes()

    flags = "eval", f"--workdir={workdir}", "--config.refit.method=ridge", f"--config.refit.groups={workdir}/slices.csv"
    assert command(*flags).status == 0
    found = results(workdir)
    head = found["refit"][found["refitted_head"]]
    assert found["refitted_head"] == "ridge_relabelled" and "model-labelled" in head["method"]
    assert "landbird/=odd" in head["cross_validated"]["groups"] and "landbird/water" in head["test"]["groups"]
    assert found["refit"]["dfr"] == results(repaired[0])["refit"]["dfr"]
    assert found["splits"] == results(repaired[0])["splits"]
    assert (workdir / "slices.csv").read_bytes() == corrected

    write(workdir / "slices.csv", rows[1:])
    refused(command(*flags), f"has no row for {rows[0]['id']}")


def test_without_an_attribute_the_slices_become_one(repaired, flock, tmp_path, command, no_passes):
    listed = [
        {"path": flock / row["img_filename"], "label": f"-{row['y']}", "split": row["split"]}
        for row in read(flock / "metadata.csv")
    ]
    settings = {"data__name": "table", "train__frozen": True, "refit__method": "ridge"}
    assert command(*train_flags(write(tmp_path / "plain.csv", listed), tmp_path / "first", **settings)).status == 0
    assert results(tmp_path / "first")["refit"]["ridge"]["attribute_from"] == []

    done = command(*train_flags(tmp_path / "first/slices.csv", tmp_path / "second", **settings))
    assert "with a model-labelled attribute" in done.stdout and "cannot prove a shortcut" in done.stdout
    groups = results(tmp_path / "second")["splits"]["test"]["groups"]
    assert list(groups) == ["-0/rest", "-0/slice", "-1/rest", "-1/slice"]
    first = next(one for one in results(tmp_path / "first")["slices"]["found"] if one["class"] == "-1")
    assert groups["-1/slice"] == first["test"]["slice"]


def test_a_fine_tuned_run_is_refitted_and_keeps_its_own_results(finished, birds, tmp_path, command):
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    before = snapshot(workdir)
    refused(command("eval", f"--workdir={workdir}", "--config.refit.method=afr"), "withheld none")
    assert snapshot(workdir) == before

    assert command("eval", f"--workdir={workdir}", "--config.refit.method=ridge_class").status == 0
    assert results(workdir)["splits"] == results(finished[0])["splits"]
    assert predictions(workdir) == predictions(finished[0])
    assert command("export", f"--workdir={workdir}", f"--output={tmp_path / 'model'}").status == 0
    model = vitspur.load(tmp_path / "model")
    rows = read(workdir / "refit/ridge_class/test.csv")
    assert [one.label for one in model.predict([birds / row["id"] for row in rows])] == [r["prediction"] for r in rows]
    np.testing.assert_array_equal(
        model.params["head"]["bias"], load_file(workdir / "refit/ridge_class/head.safetensors")["bias"]
    )

    scored = json.loads(command("score", workdir / "refit/ridge_class/test.csv", "--json").stdout)
    assert scored["groups"] == results(workdir)["refit"]["ridge_class"]["test"]["groups"]


@pytest.mark.slow
def test_jtt_repeats_the_errors_of_a_plain_run_of_its_length(birds, tmp_path, command):
    plain = train_flags(birds, tmp_path / "plain", train__steps=4, eval__splits="train")
    twice = train_flags(birds, tmp_path / "jtt", train__sampler="jtt", train__jtt_steps=4, train__jtt_copies=7)
    assert command(*plain).status == command(*twice).status == 0
    wrong = [row["id"] for row in predictions(tmp_path / "plain", "train") if row["label"] != row["prediction"]]
    assert json.loads((tmp_path / "jtt/jtt/errors.json").read_text())["errors"] == wrong
    assert results(tmp_path / "jtt")["training"]["jtt"] == {"steps": 4, "copies": 7, "errors": len(wrong)}


def test_jtt_without_errors_stops(tmp_path, command):
    easy = make_waterbirds(tmp_path / "easy", {0: (9, 0, 0, 9), 1: (2, 2, 2, 2), 2: (2, 2, 2, 2)})
    done = command(*train_flags(easy, tmp_path / "run", **FROZEN, train__sampler="jtt", train__jtt_steps=60))
    assert done.status == 1 and "JTT has nothing to repeat" in done.stderr and "train.jtt_steps" in done.stderr
    assert not (tmp_path / "run/results.json").exists()


def test_a_refit_that_cannot_work_is_refused_before_training(tmp_path, command):
    few = make_waterbirds(tmp_path / "few", {0: (5, 2, 2, 5), 1: (3, 3, 1, 1), 2: (2, 2, 2, 2)})
    refused(
        command(*train_flags(few, tmp_path / "run", refit__method="dfr")), "3 or more val images", "waterbird has 2"
    )
    refused(command(*train_flags(few, tmp_path / "run", refit__groups="x.csv")), "refit.method is none")
    assert not (tmp_path / "run").exists()


def test_own_datas_rate_follows_frozen_unless_it_is_given():
    def rate(**flags):
        return configs.load("own_data", {f"train.{key}": value for key, value in flags.items()}).train.learning_rate

    assert (rate(), rate(frozen="True"), rate(learning_rate="0.5", frozen="True")) == (1e-5, 0.01, 0.5)


@pytest.mark.slow
def test_the_repair_study_picks_on_validation_and_writes_that_config(flock, tmp_path, command):
    source = shutil.copytree(flock, tmp_path / 'it\'s "odd"')
    tiny = {"model__name": "vit_test", "data__image_size": 32, "data__source": source, "train__steps": 10}
    flags = config_flags(tiny | {"seeds": "0,1", "methods": "erm_withheld,group_dro"})
    done = command("study", "--config=repair", f"--workdir={tmp_path / 'study'}", *flags)
    assert done.status == 0, done.stderr
    rows = {row["method"]: row for row in read(tmp_path / "study/tables/repair_methods.csv")}
    assert [(name, row["attribute_from"]) for name, row in rows.items()] == [
        ("erm_withheld", "none"),
        ("erm_withheld + afr", "val"),
        ("group_dro", "train"),
    ]
    runs = [results(tmp_path / f"study/runs/vit_test_waterbirds_erm_withheld_seed{seed}") for seed in (0, 1)]
    for column, split in (("val_worst_group_mean", "cross_validated"), ("worst_group_mean", "test")):
        expected = np.mean([one["refit"]["afr"][split]["worst_group"] for one in runs])
        assert float(rows["erm_withheld + afr"][column]) == pytest.approx(expected)
    assert all(float(row["seconds"]) > 0 for row in rows.values())

    (best,) = (name for name, row in rows.items() if row["best"] == "True")
    assert float(rows[best]["val_worst_group_mean"]) == max(float(row["val_worst_group_mean"]) for row in rows.values())
    method, _, head = best.partition(" + ")
    stored = json.loads((tmp_path / f"study/runs/vit_test_waterbirds_{method}_seed0/config.json").read_text())
    written = flatten(configs.load(str(tmp_path / "study/repair_best.py"), {}))
    assert written.items() <= (flatten(stored) | {"refit.method": head or "none"}).items()
