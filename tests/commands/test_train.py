"""`vitspur train`: what it prints and what it leaves."""

import itertools
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
import time
import types

import jax
import numpy as np
import pytest
from forked import QUICK
from helpers import (
    COUNTS,
    STEPS,
    curves,
    logits,
    make_waterbirds,
    predictions,
    refused,
    results,
    run,
    run_afresh,
    saved_state,
    saved_steps,
    snapshot,
    start,
    train_flags,
)
from orbax.checkpoint._src.path import atomicity
from PIL import Image

from vitspur.training import monitoring, steps

GROUPS = ["landbird/land", "landbird/water", "waterbird/land", "waterbird/water"]


def test_the_run_folder(finished):
    workdir, _ = finished
    names = {path.name for path in workdir.iterdir()} - {".lock"}
    assert names == {
        "config.json",
        "results.json",
        "report.html",
        "images.csv",
        "predictions",
        "figures",
        "tensorboard",
        "checkpoints",
        "analyses",
        "cost.json",
    }
    assert saved_steps(workdir) == [8, STEPS]
    stored = results(workdir)
    assert (stored["format_version"], stored["step"], stored["resumed_from"], stored["selection"]) == (
        2,
        STEPS,
        None,
        "last",
    )

    config = json.loads((workdir / "config.json").read_text())
    assert (config["format_version"], config["train"]["warmup_steps"]) == (2, 3)
    assert {"jax", "flax", "vitspur"} <= set(config["provenance"]["versions"])
    assert len(config["provenance"]["data"]["fingerprint"]) == 64

    page = (workdir / "report.html").read_text()
    assert page.count('src="data:image/png') == 2
    assert "not the paper" in page
    assert all(group in page for group in GROUPS)
    for name in ("groups", "curves"):
        Image.open(workdir / "figures" / f"{name}.png").verify()


@pytest.mark.parametrize(("split", "code"), [("val", 1), ("test", 2)])
def test_results_agree_with_the_predictions_and_the_metadata(finished, birds, split, code):
    workdir, printed = finished
    rows = predictions(workdir, split)
    result = results(workdir)["splits"][split]
    assert list(rows[0]) == ["id", "label", "attribute", "prediction", "logit_0", "logit_1"]

    metadata = [line.split(",") for line in (birds / "metadata.csv").read_text().splitlines()[1:]]
    listed = [(name, GROUPS[2 * int(y) + int(place)]) for _, name, y, part, place, _ in metadata if int(part) == code]
    assert [(row["id"], f"{row['label']}/{row['attribute']}") for row in rows] == listed
    assert [row["prediction"] for row in rows] == [
        ["landbird", "waterbird"][i] for i in logits(workdir, split).argmax(1)
    ]

    for name, count in zip(GROUPS, COUNTS[code], strict=True):
        correct = sum(row["prediction"] == row["label"] for row in rows if f"{row['label']}/{row['attribute']}" == name)
        assert (result["groups"][name]["correct"], result["groups"][name]["count"]) == (correct, count)
        assert re.search(rf"\n{name} +{correct} +{count} +{correct / count:.1%}", printed.stdout)
    accuracies = [group["accuracy"] for group in result["groups"].values()]
    assert result["train_weighted_average"] == pytest.approx(np.average(accuracies, weights=COUNTS[0]))


def test_stored_logits_are_those_of_the_checkpoint_on_each_rows_image(finished, birds):
    import jax

    from vitspur.models import zoo

    workdir, _ = finished
    network = zoo.lookup("vit_test").network.clone(gelu="erf")
    structure = jax.tree.structure(zoo.param_shapes(network, 32))
    params = structure.unflatten(saved_state(workdir, STEPS)[-structure.num_leaves - 1 : -1])
    squares = [Image.open(birds / row["id"]).resize((32, 32), Image.BILINEAR) for row in predictions(workdir)]
    expected = jax.jit(network.run)(params, np.stack(squares) / np.float32(127.5) - 1)
    np.testing.assert_allclose(logits(workdir), expected, atol=1e-5)


def test_what_is_printed(finished):
    _, printed = finished
    assert re.search(r"landbird/land +19 +4 +7 +51.4%", printed.stdout)
    assert printed.stdout.index("Images by class") < printed.stdout.index("Accuracy on test")
    assert "Weights: random, not the paper's." in printed.stdout
    assert "\x1b" not in printed.stdout + printed.stderr


def test_tensorboard_reads_the_events(finished):
    workdir, _ = finished
    read = curves(workdir)
    splits = results(workdir)["splits"]
    assert [step for step, _ in read["train/loss"]] == list(range(1, STEPS + 1))
    assert [rate for _, rate in read["train/learning_rate"][:4]] == pytest.approx([0, 0.01, 0.02, 0.03])
    assert [step for step, _ in read["val/worst_group"]] == [4, 8, STEPS]
    for split in ("val", "test"):
        assert read[f"{split}/worst_group"][-1] == (STEPS, pytest.approx(splits[split]["worst_group"]))
        for name, group in splits[split]["groups"].items():
            assert read[f"{split}/group/{name}"][-1][1] == pytest.approx(group["accuracy"])


def test_tensorboard_opens_on_accuracy_and_loss_and_has_the_settings(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    workdir, _ = finished
    read = curves(workdir)
    leading = {
        "1_accuracy/test_average": "test/average",
        "1_accuracy/test_worst_group": "test/worst_group",
        "1_accuracy/val_average": "val/average",
        "1_accuracy/val_worst_group": "val/worst_group",
        "2_loss/train": "train/loss",
        "2_loss/val": "val/loss",
    }
    assert sorted(read)[:6] == list(leading)
    assert all(read[first] == read[second] for first, second in leading.items())
    (content,) = EventAccumulator(str(workdir / "tensorboard")).Reload().PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["train.steps"].number_value, settings["model.name"].string_value) == (STEPS, "vit_test")
    assert "/" not in settings["data.source"].string_value


@pytest.mark.slow
def test_a_terminal_gets_a_bar(birds, tmp_path):
    ours, theirs = pty.openpty()
    flags = train_flags(birds, tmp_path / "run", train__steps=300, train__eval_every=0, train__checkpoint_every=0)
    with start(
        *flags, prelude=QUICK, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
            raise OSError  # Linux ends a terminal with an error, macOS with an empty read.
    assert process.returncode == 0
    assert re.search(r"Training.*━.*/300 steps.*images/s.*\d:\d\d left", shown.decode())


@pytest.mark.parametrize("micro_batch", [0, 2])
@pytest.mark.slow
def test_four_devices_equal_one(finished, birds, tmp_path, micro_batch):
    workdir, _ = finished
    flags = train_flags(birds, tmp_path / "run", train__micro_batch_size=micro_batch)
    result = run(*flags, devices=4)
    assert "Running on 4 x cpu" in result.stderr
    for four, one in zip(saved_state(tmp_path / "run", STEPS), saved_state(workdir, STEPS), strict=True):
        np.testing.assert_allclose(four, one, atol=2e-5)
    np.testing.assert_allclose(logits(tmp_path / "run"), logits(workdir), atol=2e-5)
    for split, expected in results(workdir)["splits"].items():
        assert results(tmp_path / "run")["splits"][split] == expected | {"loss": pytest.approx(expected["loss"], 1e-4)}


def test_a_downloaded_source_gives_the_same_run(finished, birds, server, tmp_path):
    shutil.make_archive(server.folder / "birds", "gztar", birds)
    url = f"{server.url}/birds.tar.gz"
    result = run(*train_flags(url, tmp_path / "run"))
    assert results(tmp_path / "run") == results(finished[0])
    downloading, unpacking, *_ = result.stderr.splitlines()
    assert (downloading, unpacking.split()[0]) == (f"Downloading {url}", "Unpacking")


def test_another_seed_is_another_run(finished, birds, tmp_path, command):
    command(*train_flags(birds, tmp_path / "run", seed=1))
    assert np.abs(logits(tmp_path / "run") - logits(finished[0])).max() > 0.01


def test_a_one_class_model_is_pointed_out(birds, tmp_path, command):
    result = command(*train_flags(birds, tmp_path / "run", train__learning_rate=0, model__head_init="zeros"))
    assert "Warning: The model predicts one class, landbird, for every test image" in result.stderr
    assert "says nothing about a shortcut" in result.stdout


def test_the_best_validation_checkpoint_is_the_one_scored(birds, tmp_path, command):
    def train(name, **settings):
        command(*train_flags(birds, tmp_path / name, train__eval_every=1, train__checkpoint_every=0, **settings))
        return results(tmp_path / name)

    for rule in ("average", "worst_group"):
        best = train(rule, train__select=f"best_{rule}")
        step, score = max(curves(tmp_path / rule)[f"val/{rule}"], key=lambda point: point[1])
        assert (best["step"], best["selection"]) == (step, f"best_{rule}")
        assert step < STEPS, "else this shows nothing"
        assert best["splits"]["val"][rule] == pytest.approx(score)
        assert best["splits"]["val"]["loss"] == pytest.approx(dict(curves(tmp_path / rule)["val/loss"])[step])


@pytest.mark.parametrize("splits", [("train",), ()])
def test_other_splits(birds, tmp_path, command, splits):
    result = command(*train_flags(birds, tmp_path / "run", eval__splits=splits, train__eval_every=0))
    assert result.status == 0
    stored = results(tmp_path / "run")["splits"]
    assert {name: split["count"] for name, split in stored.items()} == dict.fromkeys(splits, sum(COUNTS[0]))
    assert len(curves(tmp_path / "run")["train/loss"]) == STEPS


def test_an_empty_group_is_reported(tmp_path, command):
    source = make_waterbirds(tmp_path / "birds", COUNTS | {2: (7, 6, 0, 5)})
    result = command(*train_flags(source, tmp_path / "run"))
    assert "The test split has no waterbird/land images" in result.stderr
    assert results(tmp_path / "run")["splits"]["test"]["train_weighted_average"] is None


def test_users_text_stays_text(birds, tmp_path, command):
    source = shutil.copytree(birds, tmp_path / "<b>[red]é $x")
    (source / "001.Bird").rename(source / "=SUM(1)")
    (source / "metadata.csv").write_text((birds / "metadata.csv").read_text().replace("001.Bird", "=SUM(1)"))
    workdir = tmp_path / "[bold]my run:smile:"
    result = command(*train_flags(source, workdir))
    assert f"Report: {workdir}/report.html" in result.stdout
    assert f"--logdir='{workdir}/tensorboard'" in result.stderr
    assert all(row["id"].startswith("'=SUM(1)/") for row in predictions(workdir))
    assert "&lt;b&gt;[red]" in (workdir / "report.html").read_text()


def test_a_folder_that_holds_other_things_is_left_alone(birds, tmp_path, command):
    for name, content in {"results.json": "{}", "config.json": '{"mine": 1}'}.items():
        (folder := tmp_path / name.removesuffix(".json")).mkdir()
        (folder / name).write_text(content)
        refused(command(*train_flags(birds, folder)), name, "--workdir")
        assert snapshot(folder) == {folder / name: content.encode()}


@pytest.mark.slow
def test_training_needs_no_network_tensorflow_or_pytorch_and_leaves_the_source_alone(tmp_path):
    prelude = """
import os, sys
def forbid(event, args):
    reaches_out = event in ("socket.connect", "socket.getaddrinfo", "socket.sendto")
    if reaches_out or (event == "import" and args[0] in ("torch", "tensorflow.python")):
        print("forbidden:", event, args[:2], file=sys.stderr, flush=True)
        os._exit(99)
sys.addaudithook(forbid)
"""
    source = make_waterbirds(tmp_path / "birds")
    before = snapshot(source)
    env = {"VITSPUR_CACHE": str(tmp_path / "my {cache} [é]@2"), "JAX_COMPILATION_CACHE_DIR": ""}
    result = run_afresh(*train_flags(source, tmp_path / "run"), prelude=prelude, env=env)
    assert result.status == 0, result.stderr
    assert snapshot(source) == before
    assert any("train_step" in path.name for path in tmp_path.glob("my*/compiled/*"))
    ours = ("To watch", "Weights:", "Data:", "Recipe:", "Running on", "Preparing:", "Training:", "Step ", "Evaluating")
    ours += ("Warning: The ",)  # The groups here are tiny.
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == [], "library noise"
    assert re.search(rf"Training: {STEPS}/{STEPS} steps, loss [\d.]+, [\d,.]+ images/s", result.stderr)


@pytest.mark.hub
def test_the_quick_start_shows_a_shortcut(tmp_path, as_users_compile):
    done = subprocess.run([sys.executable, "-m", "vitspur.main"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Weights: google/vit-base-patch16-224." in done.stdout
    assert "The model relies on the background colour as a shortcut" in done.stdout
    groups = results(tmp_path / "runs" / "quickstart")["splits"]["test"]["groups"]
    assert min(groups["0to3/red"]["accuracy"], groups["4to7/green"]["accuracy"]) > 0.9
    assert min(groups["0to3/green"]["accuracy"], groups["4to7/red"]["accuracy"]) < 0.6
    page = (tmp_path / "runs/quickstart/report.html").read_text()
    sections = ["What to do next", "Cues", "What was checked", "In detail"]
    sections += ["background colour: shortcut", "Metrics", "Groups", "Mistakes"]
    sections += ["Consistency", "Masked attention", "Attention maps", "Spurious OOD detection", "Repair"]
    assert re.findall("<h2>(.*)</h2>", page) == [*sections, "Interventions", "Curves", "Data", "Settings", "Words"]
    assert "Repaired with a new head" in page and "refit.method=best" not in page
    assert "a sample, 1 of the 20 recolourings" in page
    found = results(tmp_path / "runs" / "quickstart")
    assert found["refit"][found["refitted_head"]]["test"]["worst_group"] > 0.7
    assert "With the head refitted by" in done.stdout


def test_speed_and_the_wait_for_data_are_logged(birds, tmp_path, command, monkeypatch):
    """On a clock that the test drives: each step waits one second for its batch, and then takes three."""
    now = [0]
    fetch = monitoring.Monitor.fetch
    make = steps.make_train_step

    def taking(seconds, result):
        now[0] += seconds
        return result

    def slow_step(*settings):
        step = make(*settings)
        return lambda *inputs: taking(3, jax.block_until_ready(step(*inputs)))

    monkeypatch.setattr(monitoring.Monitor, "fetch", lambda self, batches: fetch(self, (taking(1, b) for b in batches)))
    monkeypatch.setattr(steps, "make_train_step", slow_step)
    monkeypatch.setattr(monitoring, "time", types.SimpleNamespace(perf_counter=lambda: now[0], time=time.time))
    assert command(*train_flags(birds, tmp_path, train__eval_every=0, eval__splits="")).status == 0
    assert curves(tmp_path)["speed/images_per_second"] == [(step, 10 / 4) for step in range(1, STEPS + 1)]
    assert {share for _, share in curves(tmp_path)["speed/waiting_for_data"]} == {0.25}


@pytest.mark.parametrize("frozen", [False, True])
def test_a_step_is_dispatched_before_the_last_ones_loss_is_read(birds, tmp_path, command, monkeypatch, frozen):
    events = []
    make = steps.make_train_step

    class Loss:
        """Stands for an array that is still being computed. Whatever reads it would have to wait."""

        def __init__(self, step, value):
            self.step = step
            self.value = value

        def is_ready(self):
            return False

        def __array__(self, *_, **__):
            events.append(f"read {self.step}")
            return np.asarray(self.value)

    def watched(*settings):
        step = make(*settings)
        numbers = itertools.count(1)

        def dispatch(*inputs):
            state, measured = step(*inputs)
            number = next(numbers)
            events.append(f"dispatch {number}")
            return state, measured | {"loss": Loss(number, measured["loss"])}

        return dispatch

    monkeypatch.setattr(steps, "make_train_step", watched)
    assert command(*train_flags(birds, tmp_path, train__steps=6, train__frozen=frozen)).status == 0
    # Step 4 is validated and saved, so it must be known to be sound first.
    assert ", ".join(events) == (
        "dispatch 1, dispatch 2, read 1, dispatch 3, read 2, dispatch 4, read 3, read 4, "
        "dispatch 5, dispatch 6, read 5, read 6"
    )


def test_training_goes_on_while_a_checkpoint_is_written(birds, tmp_path, command, monkeypatch):
    went_on = threading.Event()
    overlapped = []
    dispatched = monitoring.Monitor.dispatched
    rename = atomicity.AtomicRenameTemporaryPath.finalize

    def noting(self, step, measured):
        dispatched(self, step, measured)
        if step == 7:
            went_on.set()

    def held_back(self, *arguments, **options):
        overlapped.append(went_on.wait(60))
        return rename(self, *arguments, **options)

    monkeypatch.setattr(monitoring.Monitor, "dispatched", noting)
    monkeypatch.setattr(atomicity.AtomicRenameTemporaryPath, "finalize", held_back)
    assert command(*train_flags(birds, tmp_path)).status == 0
    assert overlapped and all(overlapped)
