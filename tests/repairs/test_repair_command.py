"""What `vitspur repair` works against, what it leaves alone, and what it does when it cannot finish."""

import csv
import json
import re
import signal

import numpy as np
import pytest
import squares
from helpers import refused, results, run, snapshot
from PIL import Image
from squares import BY_GROUND, BY_OBJECT, BY_STICKER, CLASSES

import vitspur
from vitspur.classifiers.outside import OutsideModel

BY_COLUMN = "--attribute-column=place", "--quick"
SEARCH = {"eval.interventions": "concepts", "eval.sample": 60}


@pytest.fixture
def data(here):
    return squares.table(here)


@pytest.fixture
def repair(command):
    return lambda model, *flags: command("repair", f"--model={model}", "--data=data.csv", "--output=new", *flags)


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def answers(model, data):
    return np.array(CLASSES)[squares.by_onnxruntime(model, squares.images(data)).argmax(axis=1)]


def rewrite(data, change):
    rows = [row for row in map(change, read(data)) if row]
    with data.open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)


@pytest.mark.parametrize(("exceptions", "method"), [(0, "graft"), (5, None)])
@pytest.mark.slow
def test_a_sticker_is_found_and_repaired_with_no_labels(here, colour_patches, exceptions, method):
    data = squares.table(here, "sticker", exceptions=exceptions)
    model = squares.onnx_model("old", BY_OBJECT / 4 + BY_STICKER, bias=-6)
    done = vitspur.repair(model, data, "new", workdir="work", config=SEARCH)
    assert squares.worst_group(data, answers(model, data)) == 0
    assert squares.worst_group(data, answers(done.output / "net.onnx", data)) == 1
    cues = done.results["repaired"]["cues"]
    assert cues[0]["before"]["verdict"] == "shortcut" and {cue["after"]["verdict"] for cue in cues} == {"none_found"}
    assert method in (None, done.results["refitted_head"]) and results(here / "work/original")["verdict"] == "shortcut"
    assert done.verdict == vitspur.audit("new", data, config=SEARCH).verdict == "none_found"

    training = {row["path"]: row for row in squares.rows(data, "train")}
    copies = read(here / "work/training_data/edited.csv")
    assert copies and {row["original"] for row in copies} <= training.keys()
    for row in (row for row in copies if row["edit"] == f"with {cues[0]['name']} moved"):
        pixels = np.asarray(Image.open(here / "work/training_data" / row["path"]), int)
        assert (np.abs(pixels - squares.MAGENTA).sum(axis=-1).min() < 150) == (row["label"] == "cat")
    page = done.report.read_text()
    assert (
        "Repaired: the new model is in the folder “new”" in page
        and "vitspur repair --model" not in page
        and str(here) not in page
    )


def test_the_weights_balance_every_column(data, repair, here):
    rewrite(data, lambda row: row | {"site": "AB"[(row["label"] == "cat") ^ (len(row["path"]) % 2)]})
    assert (
        repair(squares.onnx_model("old", BY_GROUND), "--attribute-column=place,site", "--quick", "--workdir=w").status
        == 0
    )
    weights = {row["id"]: float(row["weight"]) for row in read(here / "w/training_data/weights.csv")}
    training = squares.rows(data, "train")
    assert list(weights) == [row["path"] for row in training] and np.mean(list(weights.values())) == pytest.approx(
        1, 1e-3
    )
    for column, value in (("place", "with"), ("site", "A")):
        shares = [
            np.average([row[column] == value for row in rows], weights=[weights[row["path"]] for row in rows])
            for rows in ([row for row in training if row["label"] == label] for label in CLASSES)
        ]
        assert abs(shares[0] - shares[1]) < 0.15


@pytest.mark.slow
def test_the_test_rows_have_no_say(here, colour_patches):
    data = squares.table(here, "sticker")
    model = squares.onnx_model("old", BY_OBJECT / 4 + BY_STICKER, bias=-6)
    first = vitspur.repair(model, data, "first", config=SEARCH)
    for number, row in enumerate(squares.rows(data)):
        Image.fromarray(squares.picture(900 + number, number // 2 % 2, False)).save(here / row["path"])
    rewrite(data, lambda row: row | {"label": CLASSES[len(row["hidden"]) % 2]} if row["split"] == "test" else row)
    second = vitspur.repair(model, data, "second", config=SEARCH)
    assert (here / "first/net.onnx").read_bytes() == (here / "second/net.onnx").read_bytes()
    assert first.results["repair"] == second.results["repair"] and first.workdir != second.workdir


@pytest.mark.parametrize("splits", [("train", "val"), ("train", "test"), ("train",)])
def test_any_splits_will_do_and_no_figure_is_of_a_fit_that_saw_the_image(data, repair, here, splits):
    rewrite(data, lambda row: row if row["split"] in splits else None)
    done = repair(squares.onnx_model("old", BY_GROUND), *BY_COLUMN, "--workdir=w", "--min-worst-group=0.9")
    assert done.status == 0, done.stdout + done.stderr
    repaired = results(here / "w")["repaired"]
    assert repaired["is_cross_fitted"] == ("test" not in splits) and repaired["before"]["worst_group"] == 0
    judged = read(here / "w/predictions/test.csv")
    written = squares.by_onnxruntime("new/net.onnx", [Image.open(row["id"]) for row in judged])
    reported = [float(row["logit_1"]) - float(row["logit_0"]) for row in judged]
    assert np.allclose(np.diff(written)[:, 0], reported, rtol=1e-4) == ("test" in splits)


def test_a_sound_model_is_left_as_it_is(data, repair, here, colour_patches):
    done = repair(
        squares.onnx_model("old", BY_OBJECT), "--attribute-column=place", "--config.eval.interventions=concepts"
    )
    assert done.status == 4 and "Nothing is clearly better" in done.stderr and not (here / "new").exists()
    (workdir,) = (here / "repairs").iterdir()
    assert results(workdir)["refitted_head"] is None and (workdir / "training_data/weights.csv").exists()
    assert vitspur.repair("old", data, "new", "place", quick=True).output is None


def test_what_a_head_cannot_remove_is_said_to_be_left(data, repair, here):
    for number, row in enumerate(read(data), start=1):
        if row["label"] == "dog" and row["place"] == "without" and number % 3:
            Image.fromarray(squares.picture(number, 0, False)).save(row["path"])
    done = repair(squares.onnx_model("old", BY_GROUND), *BY_COLUMN, "--workdir=w")
    assert done.status == 0 and "Partly repaired" in done.stdout
    assert re.search(r"On unedited images it gets \d+% of 16 right in dog/without, and 100% in dog/with", done.stdout)


def test_a_function_and_predictions_get_training_data(data, command, here):
    (here / "mine.py").write_text(
        "import numpy as np\n"
        "def scores(images): return [[120, np.asarray(image)[0, :, 1].mean()] for image in images]\n"
        "scores.class_names = ['cat', 'dog']"
    )
    lines = [f"{row['path']},{CLASSES[row['place'] == 'with']}" for row in squares.rows(data)]
    (here / "answers.csv").write_text("\n".join(["path,prediction", *lines]))
    flags = "repair", "--data=data.csv", *BY_COLUMN
    assert command(*flags, "--model=mine.py:scores", "--output=first").status == 0
    refused(command(*flags, "--model=mine.py:scores", "--output=other", "--tune"), "--tune trains blocks in JAX")
    for path in (here / "images").iterdir():
        path.unlink()
    done = command(*flags, "--predictions=answers.csv", "--output=second")
    assert done.status == 0 and "a weight and a group for each of 120 training images" in done.stdout, done.stderr
    weights = read(here / "second/weights.csv")
    assert weights == read(here / "first/weights.csv") and json.loads((here / "second/about.json").read_text())[
        "against"
    ] == ["place"]
    by_group = {row["group"]: float(row["weight"]) for row in weights}
    assert by_group["cat/place=with"] / by_group["cat/place=without"] == pytest.approx(4, rel=0.1)


def test_a_repair_runs_the_model_only_on_images_that_its_audit_did_not(data, command, repair, monkeypatch):
    model = squares.onnx_model("old", 1.01 * BY_GROUND)
    assert command("audit", f"--model={model}", "--data=data.csv", *BY_COLUMN, "--workdir=w").status == 0
    asked = []
    own_logits = OutsideModel.own_logits
    monkeypatch.setattr(OutsideModel, "own_logits", lambda *given: asked.extend(given[1]) or own_logits(*given))
    assert repair(model, *BY_COLUMN, "--workdir=w").status == 0
    assert len(asked) == 160 + 2 * 16  # The rest checks the model as it came, and as it is written.


def test_what_cannot_be_repaired_is_refused_and_nothing_changes(data, repair, command, here):
    model = squares.onnx_model("old", BY_GROUND)
    squares.onnx_model("curved", BY_GROUND, ending="tanh")
    before = snapshot(here)
    refused(repair("curved", *BY_COLUMN), "has no head to replace", "come from Tanh", "--write-training-data")
    refused(repair(model, *BY_COLUMN, "--keep=split=test"), "only test images")
    refused(repair(model, *BY_COLUMN, "--workdir=new/report"), "side by side")
    refused(repair(model, *BY_COLUMN, "--output=old"), "is not empty")
    refused(command("repair", "--data=data.csv", "--output=new"), "needs a model")
    assert snapshot(here) == before and not (here / "new").exists()


def test_a_model_that_is_written_wrongly_is_not_handed_back(data, repair, here, monkeypatch):
    monkeypatch.setattr("vitspur.classifiers.onnx_head.Graph.replace", lambda *_: None)
    done = repair(squares.onnx_model("old", BY_GROUND), *BY_COLUMN, "--workdir=w")
    assert done.status == 1 and "does not give the logits" in done.stderr
    assert not (here / "new").exists() and not (here / "w").exists()


@pytest.mark.parametrize(
    ("prelude", "status"),
    [
        ("import resource as r, sys; sys.dont_write_bytecode = True; r.setrlimit(r.RLIMIT_FSIZE, (300, 300))", 1),
        ("import resource as r, sys; sys.dont_write_bytecode = True; r.setrlimit(r.RLIMIT_FSIZE, (15000, 15000))", 1),
        (
            "import os, vitspur.audits.verifying as v; v.reopened = lambda *_: os.kill(os.getpid(), 9)",
            -signal.SIGKILL,
        ),
    ],
    ids=["full while the model is written", "full while the report is written", "killed"],
)
def test_a_full_disk_or_a_kill_leaves_no_model_and_a_retry_works(data, repair, here, prelude, status):
    model = squares.onnx_model("old", BY_GROUND)
    before = snapshot(here)
    done = run(
        "repair", f"--model={model}", "--data=data.csv", "--output=new", "--workdir=w", *BY_COLUMN, prelude=prelude
    )
    assert done.status == status and "Traceback" not in done.stderr, done.stderr
    visible = {path: content for path, content in snapshot(here).items() if "/.vitspur-" not in str(path)}
    assert visible == before
    assert repair(model, *BY_COLUMN, "--workdir=w").status == 0 and not list(here.rglob(".vitspur-*"))
