"""Each label of a multi-label model is a binary task, and all of them share one verdict and one error rate."""

import csv
import json
from pathlib import Path

import numpy as np
import pets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import logits, refused, results, save_pixels
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import vitspur
from vitspur.data.records import Column
from vitspur.stats.attributes import run_tests
from vitspur.stats.scored import Scored

LABELS = ["Pleural Effusion", "Mass", "Edema"]  # Each brightens one channel.
LOGITS = "np.array([np.mean(image, axis=(0, 1)) for image in images]) / 20 - 6"
TRUTHS = np.random.default_rng(0).random((24, 3)) < 0.4
LISTS = [[label for label, has in zip(LABELS, row, strict=True) if has] for row in TRUTHS]
PATHS = [f"images/{number}.png" for number in range(len(TRUTHS))]


@pytest.fixture
def expected(here):
    """The logits, for images on which the model is often wrong."""
    for number, (path, row) in enumerate(zip(PATHS, TRUTHS, strict=True)):
        colour = 100 + 40 * row + np.random.default_rng(number).normal(0, 20, 3)
        save_pixels(Path(path), pets.pixels(colour, number))
    return np.array([np.mean(Image.open(path), axis=(0, 1)) for path in PATHS]) / 20 - 6


def write_rows(rows, name="data.csv"):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return name


def in_columns(marks=("0.0", "1.0")):
    cells = ({label: marks[int(has)] for label, has in zip(LABELS, row, strict=True)} for row in TRUTHS)
    return write_rows(
        [{"Path": path, "Male": n % 2, **row} for n, (path, row) in enumerate(zip(PATHS, cells, strict=True))]
    )


def in_a_cell(column, spell):
    return write_rows([{"Image Index": path, column: spell(labels)} for path, labels in zip(PATHS, LISTS, strict=True)])


def in_rows():
    pairs = ((path, label) for path, labels in zip(PATHS, LISTS, strict=True) for label in labels or ["No Finding"])
    return write_rows([{"path": path, "label": label} for path, label in pairs])


def in_json_lines():
    lines = (json.dumps({"file_name": path, "labels": labels}) for path, labels in zip(PATHS, LISTS, strict=True))
    Path("data.jsonl").write_text("\n".join(lines))
    return "data.jsonl"


def in_parquet():
    images = [{"bytes": Path(path).read_bytes(), "path": path} for path in PATHS]
    table = pa.table({"image": images, "labels": [np.flatnonzero(row).tolist() for row in TRUTHS]})
    features = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": LABELS}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), "a.parquet"
    )
    return "a.parquet"


FORMS = {
    "CheXpert": in_columns,
    "ticks": lambda: in_columns(("", "1")),
    "NIH": lambda: in_a_cell("Finding Labels", lambda labels: "|".join(labels) or "No Finding"),
    "Python": lambda: in_a_cell("labels", str),
    "spaces": lambda: in_a_cell("tags", lambda labels: " ".join(label.replace(" ", "_") for label in labels)),
    "rows": in_rows,
    "JSON Lines": in_json_lines,
    "Parquet": in_parquet,
}


def assert_as_scikit_learn_has_it(found, expected):
    by_place = [found["labels"].get(label) or found["labels"][label.replace(" ", "_")] for label in LABELS]
    for entry, truths, scores in zip(by_place, TRUTHS.T, expected.T, strict=True):
        assert (entry["count"], entry["positives"]) == (len(truths), truths.sum())
        assert entry["auroc"] == pytest.approx(roc_auc_score(truths, scores))
        assert entry["sensitivity"] == pytest.approx((scores[truths] > 0).mean())
        assert entry["specificity"] == pytest.approx((scores[~truths] < 0).mean())


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_several_labels_gives_the_same_figures(audit, expected, form):
    model = pets.model(f"1 / (1 + np.exp(-({LOGITS})))" if form == "NIH" else LOGITS, LABELS)
    printed, found = audit(f"--data={FORMS[form]()}", model, "--multi-label", "--quick")
    assert printed.status == 0, printed.stderr
    assert_as_scikit_learn_has_it(found, expected)


def test_medmnists_rows_of_marks_go_by_number(audit, expected):
    np.savez("chest.npz", test_images=np.stack([Image.open(path) for path in PATHS]), test_labels=np.uint8(TRUTHS))
    renaming = ";".join(f"{number}={label}" for number, label in enumerate(LABELS))
    flags = "--data=chest.npz", pets.model(LOGITS, LABELS), "--multi-label", "--quick"
    refused(audit(*flags)[0], "--class-map")
    assert_as_scikit_learn_has_it(audit(*flags, f"--label-map={renaming}")[1], expected)


def test_what_predict_prints_is_audited_as_the_model_is(audit, command, expected):
    printed = command("predict", pets.model(LOGITS, LABELS), "--multi-label", *PATHS)
    Path("answers.csv").write_text(printed.stdout)
    np.testing.assert_allclose(
        np.loadtxt("answers.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3)), expit(expected), 1e-5
    )
    flags = f"--data={in_columns()}", "--multi-label", "--quick"
    assert_as_scikit_learn_has_it(audit(*flags, "--predictions=answers.csv")[1], expected)


def test_a_transformers_model_says_so_itself_and_agrees_with_its_library(audit, expected, transformers):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**shape, image_size=32, initializer_range=0.5, id2label=dict(enumerate(LABELS)))
    config.problem_type = "multi_label_classification"
    (net := transformers.ViTForImageClassification(config).eval()).save_pretrained("net")
    (processor := transformers.ViTImageProcessor(size=32)).save_pretrained("net")
    own = net(**processor([Image.open(path) for path in PATHS], return_tensors="pt")).logits.detach().numpy()
    found = audit(f"--data={in_columns()}", "--model=net", "--quick")[1]
    for place, label in enumerate(LABELS):
        reported = logits(Path("audit", found["labels"][label]["folder"]))
        np.testing.assert_allclose(np.diff(reported)[:, 0], own[:, place], atol=1e-3)


def test_the_model_sees_each_image_once_however_many_labels_it_has(expected):
    seen = []

    def scores(images):
        seen.extend(images)
        return np.array([np.mean(image, axis=(0, 1)) for image in images]) / 20 - 6

    options = {"quick": True, "class_names": LABELS, "multi_label": True}
    vitspur.audit(scores, in_columns(), positive_class="mass", **options)
    for_one = len(seen)
    done = vitspur.audit(scores, in_columns(), **options)
    assert len(seen) == 2 * for_one and done.labels["Mass"].report.is_file()


def test_cells_that_are_not_known_are_left_out_of_their_label_alone(audit, expected):
    rows = list(csv.DictReader(Path(in_columns()).read_text().splitlines()))
    rows[0]["Mass"] = "-1.0"
    rows[1]["Mass"] = ""
    flags = f"--data={write_rows(rows)}", pets.model(LOGITS, LABELS), "--multi-label", "--quick"
    printed, found = audit(*flags)
    assert [found["labels"][label]["count"] for label in LABELS] == [24, 22, 24] and "For Mass:" in printed.stderr
    mass = audit(*flags, "--label-map=(missing)=0;-1=1")[1]["labels"]["Mass"]
    assert (mass["count"], mass["positives"]) == (24, TRUTHS[2:, 1].sum() + 1)
    rows[2]["Mass"] = "maybe"
    write_rows(rows)
    refused(audit(*flags)[0], "Mass of images/2.png is 'maybe'")


def test_what_could_be_read_two_ways_names_the_flag(audit, command, expected):
    model = pets.model(LOGITS, LABELS)
    refused(audit(f"--data={in_columns()}", model, "--quick")[0], "--multi-label")
    flags = "--data=data.csv", "--multi-label", "--quick"
    refused(command("repair", *flags, model, "--output=new"), "--positive-class")
    other = pets.model(LOGITS, [*LABELS[:2], "Hernia"], "other.py")
    refused(audit(*flags, other)[0], "Hernia", "*=")
    assert audit(*flags, other, "--class-map=*=")[1]["labels"].keys() == set(LABELS[:2])
    in_a_cell("labels", lambda labels: " ".join(["clear", *labels[-1:]]))
    refused(audit(*flags, model)[0], "one label or several")


def write_answers(count, tube_sways):
    """Stored scores for three labels, and one that no image has. A chest tube may sway that of Mass."""
    random = np.random.default_rng(1)
    truths = np.hstack([random.random((count, 3)) < 0.5, np.zeros((count, 1), bool)])
    tubes = np.arange(count) % 2
    scores = 8 * truths - 4 + random.normal(size=truths.shape)
    scores[:, 1] += 5 * tubes * tube_sways
    names = [*LABELS, "=Hernia/<b>"]
    for file, values in (("data.csv", truths.astype(int)), ("answers.csv", expit(scores))):
        rows = [{"id": f"scan{n}", **dict(zip(names, row, strict=True))} for n, row in enumerate(values)]
        write_rows([row | {"tube": tubes[n]} if file == "data.csv" else row for n, row in enumerate(rows)], file)
    return (
        "--data=data.csv",
        "--predictions=answers.csv",
        "--multi-label",
        "--attribute-column=tube",
        "--fail-on-shortcut",
    )


def test_one_labels_shortcut_is_the_models_and_an_unaudited_label_passes_no_gate(audit, command):
    printed, found = audit(*write_answers(600, tube_sways=True))
    assert printed.status == 3 and found["verdict"] == "shortcut" and "For Mass" in found["finding"]
    assert [entry["verdict"] for entry in found["labels"].values()] == ["shortcut", "inconclusive", *["none_found"] * 2]
    page = Path("audit/report.html").read_text()
    assert "not audited" in page and "0 of 0" not in page
    assert f'href="{found["labels"]["Mass"]["folder"]}/report.html"' in page and "<b>" not in page

    together = results(Path("audit", found["labels"]["Mass"]["folder"]))
    alone = audit(*write_answers(600, True), "--positive-class=Mass", workdir="alone")[1]
    together, alone = (each["attributes"]["tube"]["effect"]["interval"] for each in (together, alone))
    assert together[0] < alone[0] and together[1] > alone[1]
    refused(command("compare", "audit", "alone"), "by_label")

    assert audit(*write_answers(600, tube_sways=False))[0].status == 4
    assert audit(*write_answers(600, tube_sways=False), "--class-map=3=")[0].status == 0


def test_fourteen_sound_labels_are_flagged_no_more_often_than_one():
    random = np.random.default_rng(0)

    def is_flagged(num_tasks):
        labels, sites = random.integers(0, 2, (2, 600))
        scored = Scored(("no", "yes"), labels, labels ^ (random.random(600) < 0.2))
        return run_tests(scored, [Column("site", ("a", "b"), sites)], num_tasks)["site"].verdict == "shortcut"

    corrected, uncorrected = (np.mean([any(is_flagged(n) for _ in range(14)) for _ in range(60)]) for n in (14, 1))
    assert corrected <= 0.1 < uncorrected


def test_a_label_that_only_training_images_have_is_no_fault_of_the_model(audit):
    rows = [{"id": f"scan{n}", "Mass": n % 2, "Hernia": int(n < 5)} for n in range(40)]
    write_rows([row | {"split": "train" if n < 10 else "test"} for n, row in enumerate(rows)], "data.csv")
    write_rows([row | {label: 0.1 + 0.8 * row[label] for label in ("Mass", "Hernia")} for row in rows], "answers.csv")
    found = audit("--data=data.csv", "--predictions=answers.csv", "--multi-label")[1]
    hernia = found["labels"]["Hernia"]
    assert (hernia["verdict"], hernia["positives"], hernia["count"]) == ("inconclusive", 0, 30)
    assert "baseline" not in hernia["finding"] and "not learnt" not in str(found["warnings"])
