"""Classes and splits come from where the data has them, or the source is refused."""

import json
from pathlib import Path

import pets
import pytest
from helpers import prepare_flags, printed_counts, refused, results

NAMES = [f"{label}/{number}.png" for label in pets.COLOURS for number in range(6)]
VOC = "<annotation><folder>cat</folder><object><name>{}</name></object></annotation>"


@pytest.fixture
def prepare(command, here):
    return lambda source="photos", **settings: command(*prepare_flags(source, "own_data", **settings))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("annotations.xml", "".join(f'<image name="{one}"><tag label="owl"/></image>' for one in NAMES)),
        ("export.json", json.dumps({"notes": "x" * 100_000, "items": [{"file": one, "kind": "owl"} for one in NAMES]})),
        ("meta/test.json", json.dumps(dict.fromkeys(NAMES, "owl"))),
        ("instances.json", json.dumps({"annotations": [{"image_id": 1, "category_id": 2}]})),
        ("patches.tsv", "x\ty\tsick\n" + "1\t2\t0\n" * 12),
        ("Annotations/3.xml", VOC.format("owl")),
        ("cat/3.json", json.dumps({"shapes": [{"label": "owl"}]})),
        ("labels/3.txt", "0 0.5 0.5 0.25 0.25\n"),
    ],
)
def test_folders_are_no_classes_beside_an_unread_label_file(prepare, name, content):
    (path := pets.folders() / name).parent.mkdir(exist_ok=True)
    path.write_text(content)
    refused(prepare(), name, "data.infer_layout=False")
    assert printed_counts(prepare(data__infer_layout=False)).keys() >= {"cat", "dog"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cat/3.xml", VOC.format("cat")),
        ("cat/3.png.json", json.dumps({"title": "3.png", "photoTakenTime": 1})),
        ("cat_to_name.json", json.dumps({"cat": "Felis catus", "dog": "Canis familiaris"})),
        ("classes.csv", "class,latin\ncat,Felis\ndog,Canis\n"),
    ],
)
def test_other_files_do_not_stand_in_the_way(prepare, name, content):
    (pets.folders() / name).write_text(content)
    assert printed_counts(prepare()).keys() >= {"cat", "dog"}


@pytest.mark.parametrize(
    "layout", ["sketch/{},photo/{}", "train/sketch/{},train/photo/{},test/photo/{}", "p1/{},p2/{}"]
)
def test_two_levels_that_could_be_the_class_are_refused(prepare, layout):
    for seed, place in enumerate(layout.split(",")):
        pets.folders(Path("photos", place).parent, seed=seed)
    refused(prepare(), "levels of folders", "cat, dog", "data.attribute_column")


def test_the_user_can_say_that_the_first_level_is_the_class(prepare):
    for seed, label in enumerate(("fox", "owl")):
        pets.folders(f"photos/{label}", seed=seed)
    assert printed_counts(prepare(data__attribute_column="none")).keys() >= {"fox", "owl"}
    assert "fox/cat" in printed_counts(prepare(data__attribute_column="subfolder"))


def test_subfolders_by_year_or_batch_are_no_level(prepare):
    for seed, label in enumerate(("fox", "owl")):
        pets.folders(f"photos/{label}", seed=seed, colours=dict.fromkeys(("2021", "batch_2"), (99, 99, 99)))
    assert printed_counts(prepare()).keys() >= {"fox", "owl"}


@pytest.mark.parametrize("where", ["column", "folders", "paths", "lists"])
def test_distinct_splits_are_never_merged(prepare, where):
    sizes = {"train": 6, "val": 2, "Testing": 3, "test_hard": 4}
    rows = []
    for seed, (split, count) in enumerate(sizes.items()):
        root = pets.folders(f"photos/{split}" if where in ("folders", "paths") else f"staging/{split}", count, seed)
        for path in sorted(root.glob("*/*.png")):
            if where in ("column", "lists"):
                Path("photos", path.parent.name).mkdir(parents=True, exist_ok=True)
                path = path.rename(Path("photos", path.parent.name, f"picture{len(rows)}.png"))
            rows.append({"path": path.relative_to("photos"), "label": path.parent.name, "split": split})
    if where == "lists":
        for split in sizes:
            Path(f"photos/{split}.txt").write_text("".join(f"{row['path']}\n" for row in rows if row["split"] == split))
    elif where != "folders":
        pets.write_csv(
            "photos/data.csv", [{k: v for k, v in row.items() if k != "split" or where == "column"} for row in rows]
        )
    printed = prepare()
    assert printed_counts(printed)["cat"] == (6, 2, 3) and "Left out: test_hard" in printed.stderr


def test_two_test_splits_of_which_neither_is_the_plain_one_are_refused(prepare):
    data = pets.table(24, split=lambda n: ("train", "train", "PublicTest", "PrivateTest")[n // 6])
    refused(prepare(data), "PrivateTest, PublicTest", "data.keep")
    assert printed_counts(prepare(data, data__keep="split!=PrivateTest"))["cat"][2] == 3


def test_an_audit_without_a_model_keeps_validation_apart_from_training(audit):
    data = pets.table(40, split=lambda n: "val" if n < 12 else "train")
    assert audit(f"--data={data}", "--quick", *pets.TINY)[1]["splits"]["test"]["count"] == 12


def test_the_names_of_vitspurs_own_groups_mean_nothing_in_a_users_table(command, here):
    data = pets.table(60, attribute=lambda n: ("slice", "rest")[n // 2 % 2])
    assert (
        command(*pets.TRAIN, f"--config.data.source={data}", "--workdir=run", "--config.refit.method=best").status == 0
    )
    assert results(Path("run"))["repair"]["groups_from"] == "the attribute"
