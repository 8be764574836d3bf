"""`vitspur audit`, `vitspur.audit` and `vitspur compare`, with functions, stored predictions and no model."""

import collections
import csv
import html
import json
import re
import runpy

import numpy as np
import pytest
from helpers import logits, predictions, refused, results, save_pixels, snapshot
from PIL import Image
from scipy.special import softmax

import vitspur
from vitspur.errors import InputError

# Red is the class. The model trusts green, which is the place, more, except in every fifth image.
MODEL = """
import numpy as np

def logits(images):
    red, green, blue = np.array([np.asarray(image, float)[0, 0] for image in images]).T
    margin = (red - 100) / 100 + (green - 100) / 50 * (blue % 5 > 0) + blue / 1000
    return np.stack([0 * margin, margin], axis=1)

def probabilities(images):
    odds = np.exp(logits(images))[:, ::-1]
    return (odds / odds.sum(axis=1, keepdims=True)).tolist()

def breeds(images):
    cat, dog = logits(images).T
    return np.stack([dog - np.log(2), cat, dog - np.log(2), dog + 9], axis=1)

def spoilt(how):
    return lambda images: how(logits(images), np.array([image.getpixel((0, 0))[2] == 41 for image in images]))

probabilities.class_names = ["Dog", "cat"]
breeds.class_names = ["pug", "cat", "beagle, hound", "car"]
raises = spoilt(lambda scores, bad: {}["oops"] if bad.any() else scores)
exits = spoilt(lambda scores, bad: exit(0) if bad.any() else scores)
nan = spoilt(lambda scores, bad: np.where(bad[:, None], np.nan, scores))
flat = spoilt(lambda scores, bad: scores[:, 1])
short = spoilt(lambda scores, bad: scores[~bad])
words = spoilt(lambda scores, bad: ["cat"] * len(scores))
"""
COUNT = 120
ROWS = [
    {
        "path": f"images/{n}.png",
        "label": ("cat", "dog")[n % 2],
        "place": ("in", "out")[n // 2 % 2],
        "age": "" if n % 20 == 7 else str(20 + n * 7 % 61),
        "patient_id": f"p{n % 4}-{n // 8}",
    }
    for n in range(COUNT)
]


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """Read only."""
    folder = tmp_path_factory.mktemp("pets")
    for n, row in enumerate(ROWS):
        save_pixels(folder / row["path"], np.full((20, 24, 3), (200 * (n % 2), 200 * (n // 2 % 2), n), np.uint8))
    (folder / "net.py").write_text(MODEL)
    write_table(folder / "pets.csv", ROWS)
    return folder


@pytest.fixture(scope="module")
def expected(pets):
    return runpy.run_path(str(pets / "net.py"))["logits"]([Image.open(pets / row["path"]) for row in ROWS])


@pytest.fixture
def answers(expected):
    return [
        {"path": row["path"], "prediction": ("cat", "dog")[one.argmax()], "score_cat": one[0], "score_dog": one[1]}
        for row, one in zip(ROWS, softmax(expected, axis=1), strict=True)
    ]


@pytest.fixture
def audit(pets, tmp_path, command):
    def call(model, *flags, workdir="audit", data=pets / "pets.csv"):
        if isinstance(model, list):
            flags += (f"--predictions={write_table(tmp_path / 'answers.csv', model)}",)
        elif model:
            flags += (f"--model={pets / 'net.py'}:{model}",)
        return command("audit", f"--data={data}", f"--workdir={tmp_path / workdir}", *flags)

    return call


@pytest.mark.draws
@pytest.mark.draws
def test_a_function_from_the_table_to_the_report(audit, pets, expected, tmp_path):
    before = snapshot(pets)
    done = audit("logits", "--attribute-column=age,place,place+age", "--fail-on-shortcut", "--min-worst-group=0.5")
    found = results(tmp_path / "audit")
    page = (tmp_path / "audit/report.html").read_text()
    assert done.status == 3 and "the verdict is shortcut. --min-worst-group=0.5: " in done.stderr
    np.testing.assert_allclose(logits(tmp_path / "audit"), expected, atol=1e-6)
    assert (found["verdict"], next(iter(found["attributes"]))) == ("shortcut", "place")
    place = found["attributes"]["place"]["splits"]["test"]
    assert [group["correct"] for group in place["groups"].values()] == [30, 6, 6, 30]
    assert found["splits"]["test"]["majority_baseline"] == 0.5 and found["attributes"]["age"]["missing"] == 6
    ages = found["attributes"]["age"]["splits"]["test"]["values"]
    assert len(ages) == 5 and all(26 <= one["count"] <= 31 for one in list(ages.values())[:4])
    assert len(found["attributes"]["place+age"]["splits"]["test"]["values"]) == 9
    for said in (
        "the data's classes in order: cat, dog",
        "age is missing in 6 of 120",
        "share their patient_id count as one",
    ):
        assert said in done.stderr and html.escape(said).replace("&#x27;", "&#39;") in page
    assert "<h1>net.py:logits on pets.csv</h1>" in page and "not the paper" not in (page + done.stdout).lower()
    assert str(tmp_path.parent) not in page + json.dumps(found)
    assert {"evidence.png", "attribute_1.pdf"} <= {path.name for path in (tmp_path / "audit/figures").iterdir()}
    assert done.stdout.index("Verdict: ") < done.stdout.index("Cues") < done.stdout.index("Accuracy by")
    assert len(done.stdout.splitlines()) < 45 and snapshot(pets) == before


def test_every_form_of_one_model_gives_one_result(audit, answers, tmp_path):
    forms = {
        "probabilities": [],
        "breeds": ["--class-map=pug=dog,beagle, hound=dog,*="],
        "logits": ["--class-names=a,b", "--class-map=0=cat;b=dog"],
    }
    for name, flags in forms.items():
        assert audit(name, "--attribute-column=place", *flags, workdir=name).status == 0
    assert audit(answers[::-1], "--attribute-column=place", "--quick", "--min-worst-group=0.2").status == 0
    first, *others = (results(tmp_path / name) for name in ("audit", *forms))
    for other in others:
        assert (
            other["finding"] == first["finding"]
            and other["splits"]["test"]["groups"] == first["splits"]["test"]["groups"]
        )
        for key in ("auroc", "calibration_error", "loss"):
            assert other["splits"]["test"][key] == pytest.approx(first["splits"]["test"][key], abs=2e-5)


def test_classes_that_do_not_match_are_refused_or_counted_as_told(audit, tmp_path):
    refused(audit("breeds"), "the model has no class dog", "the data has no class pug", "--class-map")
    refused(audit("breeds", "--class-map=pug=dog;2=dog"), "the data has no class car")
    refused(audit("breeds", "--class-map=mops=dog;*="), "mops is none of")
    refused(audit("logits", "--class-map=0=cat"), "--class-names")
    assert not (tmp_path / "audit").exists()
    assert audit("breeds", "--class-map=0-0=dog;beagle*=dog;*=*").status == 0
    assert results(tmp_path / "audit")["splits"]["test"]["predicted"] == {"cat": 0, "dog": 0, "car": COUNT}


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("raises", ["failed on images/41.png: KeyError: 'oops'"]),
        ("exits", ["failed on images/41.png: SystemExit"]),
        ("nan", ["NaN or infinity for images/41.png."]),
        ("flat", ["has a single output", "--class-names=cat,dog"]),
        ("short", ["the shape (31, 2) for images/32.png"]),
        ("words", ["no array of numbers"]),
        ("absent", ["has no function 'absent'"]),
    ],
)
def test_a_bad_function_is_refused_and_leaves_nothing(audit, tmp_path, name, phrases):
    refused(audit(name), *phrases)
    assert not (tmp_path / "audit").exists()


def test_logits_that_begin_like_probabilities(pets, tmp_path):
    def function(images):
        return [[0, 1 if image.getpixel((0, 0))[2] < 50 else -2] for image in images]

    vitspur.audit(function, pets / "pets.csv", workdir=tmp_path)
    assert logits(tmp_path).tolist() == [[0, 1]] * 50 + [[0, -2]] * 70


def test_an_audit_replaces_only_an_audit_and_only_when_it_is_whole(audit, finished, tmp_path, command):
    assert audit("logits", "--keep=place=in").status == 0
    before = snapshot(tmp_path / "audit")
    refused(audit("nan"))
    refused(audit(None, f"--predictions={tmp_path / 'audit/predictions/test.csv'}"), "which it reads")
    refused(command("eval", f"--workdir={tmp_path / 'audit'}"), "holds an audit")
    assert snapshot(tmp_path / "audit") == before
    assert audit("logits").status == 0 and not (tmp_path / "audit/skipped_rows.csv").exists()
    refused(audit("logits", workdir=finished[0]), "holds no audit")
    refused(audit("logits", "--config.train.steps=3"), "no effect on an audit")


def test_faulty_predictions_are_all_named_at_once(audit, answers, tmp_path):
    faulty = [*answers[2:], answers[9] | {"prediction": "owl"}, answers[1] | {"prediction": ""}]
    refused(audit(faulty), "no row for images/0.png", "images/9.png is on line 9 too", "for images/1.png is empty")
    refused(audit([*answers[1:], answers[0] | {"score_dog": "nan"}]), "a score of images/0.png")
    refused(audit([row | {"prediction": row["prediction"][0]} for row in answers]), "(c, d) are not among the labels")
    refused(audit([row | {"score_dog": 0.5} for row in answers]), "do not add up to 1")
    assert not (tmp_path / "audit").exists()


def test_predictions_stand_without_scores_or_images_and_at_their_own_threshold(audit, answers, pets, tmp_path):
    alone = write_table(tmp_path / "alone.csv", ROWS)
    assert audit([{"id": row["path"], "prediction": row["prediction"]} for row in answers], data=alone).status == 0
    found = results(tmp_path / "audit")["splits"]["test"]
    assert (found["auroc"], found["loss"], found["average"]) == (None, None, 0.6)
    assert list(predictions(tmp_path / "audit")[0]) == ["id", "label", "attribute", "prediction"]

    strict = [
        {"path": pets / row["path"], "prediction": "cd"[int(row["score_dog"] > 0.8)], "p_d": row["score_dog"]}
        for row in answers
    ]
    assert audit(strict, "--class-map=c=cat;d=dog", "--threshold=0.5").status == 0
    found = results(tmp_path / "audit")["splits"]["test"]
    assert (found["predicted"], found["sensitivity"]) == ({"cat": 96, "dog": 24}, 0.6) and found["auroc"] > 0.6


def test_a_split_column_picks_the_rows_and_a_shared_patient_is_warned_of(audit, tmp_path, pets):
    table = write_table(
        tmp_path / "t.csv", [row | {"split": "train" if n < 36 else "test"} for n, row in enumerate(ROWS)]
    )
    done = audit("logits", f"--image-folder={pets}", "--unit-column=patient_id", data=table)
    found = results(tmp_path / "audit")["splits"]["test"]
    assert (found["count"], found["units"]) == (84, 44)
    assert "4 held-out images share their patient_id with another split" in done.stderr


def test_without_a_model_every_image_is_held_out_once(audit, tmp_path):
    tiny = ["--config.model.name=vit_test", "--config.data.image_size=32", "--unit-column=patient_id"]
    assert audit(None, *tiny).status == 0
    found = results(tmp_path / "audit")
    folds = read_table(tmp_path / "audit/folds.csv")
    assert found["splits"]["test"]["count"] == COUNT and found["splits"]["test"]["average"] > 0.9
    assert found["leading"]["name"] == "colour cast", "the whole image's red is all that tells the class"
    assert found["slices"] and found["rollout"]["count"] == COUNT
    assert len({(row["unit"], row["fold"]) for row in folds}) == len({row["patient_id"] for row in ROWS})
    assert set(collections.Counter(row["fold"] for row in folds).values()) == {COUNT // 5}


def test_cross_validation_cannot_learn_labels_that_only_a_unit_shares():
    from vitspur.stats.cross_validation import fold_heads

    rng = np.random.default_rng(0)
    units = np.arange(100).repeat(3)
    features = rng.normal(size=(100, 150))[units]
    labels = rng.integers(2, size=100)[units]

    def accuracy(folds):
        heads = fold_heads(features, labels, folds, 2)
        return np.mean([heads[fold].predict(row) for fold, row in zip(folds, features, strict=True)] == labels)

    assert accuracy(units % 3) < 0.65 and accuracy(np.arange(300) % 3) > 0.95


def test_from_python_and_in_a_notebook(pets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = runpy.run_path(str(pets / "net.py"))["breeds"]
    options = {"class_map": {"pug": "dog", "beagle, hound": "dog", "*": ""}, "keep": {"place": ["in", "out"]}}
    done = vitspur.audit(function, pets / "pets.csv", attributes=["place", "age"], skip=["repeated"], **options)
    assert done.verdict == "shortcut" and done.results == results(tmp_path / "audits/pets_breeds")
    assert html.unescape(re.search('srcdoc="(.*)"', done._repr_html_(), re.DOTALL)[1]) == done.report.read_text()
    with pytest.raises(InputError, match="Did you mean unit_column"):
        vitspur.audit(function, pets / "pets.csv", unit_colum="patient_id")


def test_two_audits_are_compared(audit, answers, tmp_path, command):
    flags = "--attribute-column=place", "--unit-column=patient_id"
    audit(answers, *flags, workdir="a")
    audit([{"path": row["path"], "prediction": row["label"]} for row in ROWS], *flags, workdir="b")
    found = json.loads(command("compare", tmp_path / "a", tmp_path / "b", "--json").stdout)
    assert found == vitspur.compare(tmp_path / "a", tmp_path / "b") and found["units"] == 60
    worst = found["worst_group"]["place"]
    assert (worst["first"], worst["second"]) == (0.2, 1) and 0.6 < worst["interval"][0] < 0.8 < worst["interval"][1]
    assert re.search(
        r"accuracy +60.0% +100.0% +\+40.0 .* second", command("compare", tmp_path / "a", tmp_path / "b").stdout
    )
    audit(answers, "--keep=place=in", workdir="c")
    refused(command("compare", tmp_path / "a", tmp_path / "c"), "not of the same data: 60 images")


def test_two_hundred_classes_fit_one_screen(audit, tmp_path, command):
    rows = [{"path": f"{n}.png", "label": f"c{n % 200}", "attribute": "ab"[n // 200 % 2]} for n in range(2000)]
    said = [row | {"prediction": f"c{n % 200 if n % 7 else 0}"} for n, row in enumerate(rows)]
    printed = (
        audit(said, "--quick", data=write_table(tmp_path / "t.csv", rows)),
        command("score", tmp_path / "answers.csv"),
    )
    for done in printed:
        assert done.status == 0 and len((done.stdout + done.stderr).splitlines()) < 35
        assert "the worst 6 of 400" in done.stdout


def test_a_run_and_its_export_are_audited_as_they_were_scored(finished, birds, probes, tmp_path, command):
    command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'export'}")
    analyses = [f"--config.data.{key}={probes[f'data__{key}']}" for key in ("pairs", "ood")]
    for model, flags in [(finished[0], analyses), (tmp_path / "export", ["--quick"])]:
        done = command("audit", f"--data={birds}", f"--model={model}", f"--workdir={tmp_path / 'audit'}", *flags)
        assert done.status == 0, done.stderr
        found = results(tmp_path / "audit")
        np.testing.assert_allclose(logits(tmp_path / "audit"), logits(finished[0]), atol=1e-5)
        assert found["finding"] == results(finished[0])["finding"]
        assert [bool(found[key]) for key in ("consistency", "ood", "rollout")] == [flags is analyses] * 3


def test_quick_downloads_nothing(audit, no_internet):
    refused(audit(None, "--model=nobody/nothing", "--quick"), "--quick downloads nothing")
    refused(audit(None, "--config.model.weights=nobody/nothing", "--quick"), "--quick downloads nothing")
    assert no_internet.requests == []
