"""Repairs that need no attribute, and swapping as an augmentation."""

import csv
import shutil

import pytest
from helpers import (
    assert_identical,
    logits,
    make_probes,
    make_waterbirds,
    refused,
    results,
    train_flags,
)

FROZEN = {"data__name": "table", "train__frozen": True, "train__steps": 20, "eval__slices": "off", "eval__sample": 60}


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def hidden(folder, training):
    """Returns the settings for a table without its places, and the places."""
    flock = make_waterbirds(folder / "flock", {0: training, 2: (10, 10, 10, 10)})
    rows = read(flock / "metadata.csv")
    lines = [f"{row['img_filename']},{row['y']},{row['split']}" for row in rows]
    (flock / "plain.csv").write_text("\n".join(["path,label,split", *lines]))
    masks = {"data__masks": make_probes(folder / "probes", flock)["data__masks"]}
    return flock / "plain.csv", FROZEN | masks, {row["img_filename"]: row["place"] for row in rows}


def true_worst_group(path, places):
    groups = {}
    for row in read(path):
        groups.setdefault((row["label"], places[row["id"]]), []).append(row["label"] == row["prediction"])
    return min(sum(right) / len(right) for right in groups.values())


@pytest.mark.slow
def test_swaps_repair_a_head_that_saw_no_counter_example(tmp_path, command):
    table, settings, places = hidden(tmp_path, (50, 0, 0, 50))
    run = tmp_path / "run"
    done = command(*train_flags(table, run, **settings, refit__method="best"))
    assert done.status == 0, done.stderr
    found = results(run)
    assert true_worst_group(run / "predictions/test.csv", places) < 0.3
    assert true_worst_group(run / "refit" / found["refitted_head"] / "test.csv", places) >= 0.9
    assert found["refitted_head"] in ("swap", "combined") and found["refit"]["swap"]["attribute_from"] == []
    assert "out of reach" in found["repair"]["skipped"]["graft"] and "Repair by graft: skipped" in done.stderr
    said = " ".join(command("export", f"--workdir={run}", f"--output={tmp_path / 'model'}").stdout.split())
    assert "in cross-validation the worst of" in said and "ordinary images from 100.0% to" in said


def test_groups_from_words_are_written_and_can_be_corrected(tmp_path, command, colour_words):
    table, settings, places = hidden(tmp_path, (44, 6, 6, 44))
    run = tmp_path / "run"
    assert command(*train_flags(table, run, **settings | {"eval__sample": 100}, refit__method="words")).status == 0
    groups = read(run / "groups.csv")
    assert {row["labelled_by"] for row in groups} == {"model"} and len(groups) == 100
    assert all((row["attribute"] in ("ocean", "not forest")) == (places[row["id"]] == "1") for row in groups)
    assert true_worst_group(run / "refit/words/test.csv", places) >= 0.9

    (tmp_path / "mine.csv").write_text("\n".join(["id,attribute", *map(",".join, places.items())]))
    flags = "--config.refit.method=ridge_all", f"--config.refit.groups={tmp_path / 'mine.csv'}"
    assert command("eval", f"--workdir={run}", *flags).status == 0
    on_test = results(run)["repair"]["test"]
    assert on_test["trained"]["worst_group"] == true_worst_group(run / "predictions/test.csv", places)
    assert on_test["ridge_all_relabelled"]["worst_group"] == true_worst_group(
        run / "refit/ridge_all_relabelled/test.csv", places
    )
    assert "other groups" in (run / "report.html").read_text()


def test_best_keeps_the_trained_head_without_evidence_and_never_chooses_on_slices(tmp_path, command):
    table, _, places = hidden(tmp_path, (25, 25, 25, 25))
    run = tmp_path / "run"
    # With masks, the background's tint would be moved by itself, and this random backbone does follow it.
    done = command(*train_flags(table, run, **FROZEN, refit__method="best"))
    assert results(run)["refitted_head"] is None and "an export gets the trained one" in " ".join(done.stdout.split())

    lines = [f"{name},{'slice' if row % 9 else 'rest'},model" for row, name in enumerate(places)]
    (tmp_path / "slices.csv").write_text("\n".join(["id,attribute,labelled_by", *lines]))
    assert command("eval", f"--workdir={run}", f"--config.refit.groups={tmp_path / 'slices.csv'}").status == 0
    found = results(run)
    assert found["refitted_head"] is None and not any("slice" in name for name in found["repair"]["counts"])


def test_swapping_changes_a_fine_tune_and_resumes_exactly(birds, probes, finished, tmp_path, command):
    def flags(name):
        return train_flags(birds, tmp_path / name, train__swap=0.5, data__masks=probes["data__masks"])

    assert command(*flags("whole")).status == 0
    assert abs(logits(tmp_path / "whole") - logits(finished[0])).max() > 1e-3
    cut = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    (cut / "results.json").unlink()
    shutil.rmtree(cut / "checkpoints/12")
    assert command(*flags("cut")).status == 0 and results(cut)["resumed_from"] == 8
    assert_identical(cut, tmp_path / "whole")


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [({}, "train.swap needs object masks"), ({"train__frozen": True}, "take refit.method=swap instead")],
)
def test_swapping_that_cannot_work_is_refused_before_training(birds, tmp_path, command, settings, phrase):
    refused(command(*train_flags(birds, tmp_path / "run", train__swap=0.5, **settings)), phrase)
    assert not (tmp_path / "run/config.json").exists()
