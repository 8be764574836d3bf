"""Datasets as they ship: one set of images gives the same records in every layout, and what is unclear is refused."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import (
    as_before_the_keys,
    prepare_flags,
    printed_counts,
    refused,
    results,
    save_noise,
    save_pixels,
    train_flags,
)
from PIL import Image
from table_files import SUFFIXES, save_table

from vitspur.data import readers
from vitspur.errors import InputError

SPLITS = ("train", "val", "test")
SPELLINGS = [
    ("seg_train", "seg_val", "seg_test"),
    ("Training", "Validation", "Testing"),
    ("train2017", "val2017", "test2017"),
    ("train_images", "valid_images", "test_images"),
    ("TrainSet", "DevSet", "TestSet"),
]


class Picture(NamedTuple):
    number: int  # which its pixels tell too
    label: str
    place: str
    split: str

    @property
    def name(self):
        return f"im{self.number:03}.png"


def drawn(rng):
    classes = rng.choice(["cat", "dog", "sea lion", "Ñandú", "fox"], rng.integers(2, 4), replace=False).tolist()
    cells = [(label, place, split) for label in classes for place in ("indoor", "outdoor") for split in SPLITS]
    cells += [cells[row] for row in rng.integers(len(cells), size=5)]
    return [Picture(number, *cells[row]) for number, row in enumerate(rng.permutation(len(cells)))]


def put(root, pictures, where):
    for one in pictures:
        save_pixels(root / where(one), np.full((4, 4, 3), one.number, np.uint8))


def by_split(pictures):
    return {split: [one for one in pictures if one.split == split] for split in SPLITS}


# Each writes the pictures below `root`, and returns the source and the keys that it needs.
def plain_table(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"images/{one.name}")
    rows = [(f"images/{one.name}", *one[1:]) for one in pictures]
    return save_table(root / f"data{suffix}", rows, ["path", "label", "attribute", "split"]), {}


def flat_imagefolder(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: one.name)
    rows = [(one.name, *one[1:]) for one in pictures]
    save_table(root / f"metadata{suffix}", rows, ["file_name", "label", "attribute", "split"])
    return root, {}


def imagefolder_by_split(root, pictures, suffix, spelt):
    for split, own in by_split(pictures).items():  # Each folder has a 0.png.
        put(root / spelt[split], own, lambda one, own=own: f"{own.index(one)}.png")
        rows = [(f"{row}.png", one.label, one.place) for row, one in enumerate(own)]
        save_table(root / spelt[split] / f"metadata{suffix}", rows, ["file_name", "label", "attribute"])
    return root, {}


def tables_beside_folders(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{one.split}_images/{one.name}")
    for split, own in by_split(pictures).items():
        rows = [(one.name.removesuffix(".png"), one.label, one.place) for one in own]
        save_table(root / f"{split}{suffix}", rows, ["image_id", "label", "place"])
    save_table(root / "sample_submission.csv", [(one.name, "cat") for one in pictures], ["image_id", "label"])
    return root, {"attribute_column": "place"}


def splits_in_the_paths(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{spelt[one.split]}/{one.name}")
    rows = [(f"{spelt[one.split]}/{one.name}", one.label, one.place) for one in pictures]
    return save_table(root / f"labels{suffix}", rows, ["Filename", "Class", "attribute"]), {}


def another_machines_paths(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"here/{one.label}/{one.name}")
    rows = [(rf"C:\Users\me\photos\{one.label}\{one.name}", *one[1:]) for one in pictures]
    table = save_table(root / f"labels{suffix}", rows, ["path", "label", "attribute", "subset"])
    return table, {"image_folder": str(root / "here")}


def a_column_for_each_class(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: one.name)
    classes = sorted({one.label for one in pictures})
    rows = [(one.name, one.place, one.split, *(one.label == name for name in classes)) for one in pictures]
    return save_table(root / f"_classes{suffix}", rows, ["filename", "attribute", "split", *classes]), {}


def split_folders(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{spelt[one.split]}/{spelt[one.split]}/{one.label}/{one.place}/{one.name}")
    return root, {"attribute_column": "subfolder"}


def splits_within_classes(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{one.label}/{spelt[one.split]}/{one.place}/{one.name}")
    return root, {"attribute_column": "subfolder"}


def metashift(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{one.split}/{one.label}/{one.label}({one.place})/{one.name}")
    return root, {}


def masks_beside_images(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"{one.split}/{one.label}({one.place})/images/{one.name}")
    put(root, pictures, lambda one: f"{one.split}/{one.label}({one.place})/masks/{one.name}")
    return root, {}


def lists_of_splits(root, pictures, suffix, spelt):
    put(root, pictures, lambda one: f"images/{one.label}/{one.place}/{one.name}")
    (root / "meta").mkdir()
    for split, own in by_split(pictures).items():
        (root / f"meta/{split}.txt").write_text("".join(f"{one.label}/{one.place}/{one.name[:-4]}\n" for one in own))
    return root, {"attribute_column": "subfolder"}


WITH_TABLES = [
    plain_table,
    flat_imagefolder,
    imagefolder_by_split,
    tables_beside_folders,
    splits_in_the_paths,
    another_machines_paths,
    a_column_for_each_class,
]
WITHOUT = [split_folders, splits_within_classes, metashift, masks_beside_images, lists_of_splits]


@pytest.mark.parametrize("layout", WITH_TABLES + WITHOUT)
def test_every_layout_and_table_format_gives_the_same_records(tmp_path, layout):
    for seed, suffix in enumerate(SUFFIXES):
        pictures = drawn(np.random.default_rng(seed))
        spelt = dict(zip(SPLITS, SPELLINGS[seed % 5], strict=True))
        source, keys = layout(tmp_path / f"set{seed}", pictures, suffix, spelt)
        found = readers.read("table", str(source), **keys)
        records = [
            (Image.open(r.image).getpixel((0, 0))[0], found.classes[r.label], found.attributes[r.attribute], r.split)
            for r in found.records
        ]
        assert sorted(records) == pictures, (suffix, found.reading)
        assert len({record.id for record in found.records}) == len(pictures)


def files(root, *patterns):
    """Writes three images for each pattern, whose {} is a number."""
    for seed, name in enumerate(pattern.format(number) for pattern in patterns for number in range(3)):
        save_noise(root / name, seed)
    return root


def read(source, **keys):
    return readers.read("table", str(source), val_share=0, test_share=0, **keys)


def contents(found):
    return {(record.split, found.classes[record.label]) for record in found.records}, len(found.records)


def test_prepare_says_how_it_read_the_source(tmp_path, command):
    pictures = drawn(np.random.default_rng(0))
    source, _ = imagefolder_by_split(tmp_path, pictures, ".jsonl", dict(zip(SPLITS, SPLITS, strict=True)))
    printed = command(*prepare_flags(source, "own_data"))
    first = pictures[0]
    counts = tuple(sum(one[1:] == (first.label, first.place, split) for one in pictures) for split in SPLITS)
    assert printed_counts(printed)[f"{first.label}/{first.place}"] == counts
    said = " ".join(printed.stdout.split())
    assert "Read as: the tables test/metadata.jsonl, train/metadata.jsonl" in said and "images from file_name" in said


def test_a_label_file_is_never_passed_over_for_the_folders(tmp_path):
    files(tmp_path, "train_images/a{}.jpg", "train_images/b{}.jpg", "test_images/c{}.jpg")
    rows = [(f"{letter}{number}.jpg", letter) for letter in "ab" for number in range(3)]
    save_table(tmp_path / "train.csv", rows, ["image", "species"])
    with pytest.raises(InputError, match=r"train.csv names the images.*image, species.*data.label_column"):
        read(tmp_path)
    found = read(tmp_path, label_column="species")
    assert contents(found) == ({("train", "a"), ("train", "b")}, 6)
    assert any("a label to 3 images" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("patterns", "said"),
    [
        (["images_001/a{}.jpg", "images_002/b{}.jpg"], "look like parts of a download"),
        (["train_images/a{}.jpg", "test_images/b{}.jpg"], "is in no class folder"),
        (["seg_train/a/{}.jpg", "seg_train/b/{}.jpg", "seg_test/a/{}.jpg", "extra/a/{}.jpg"], "has extra"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, command, patterns, said):
    refused(command(*prepare_flags(files(tmp_path, *patterns), "own_data")), said)


@pytest.mark.parametrize(
    "classes",
    [
        ("bullet_train", "test_tube", "dog"),
        ("train", "bus", "car"),
        ("face", "face_mask"),
        ("with_mask", "without_mask"),
        ("tiger (Panthera tigris)", "lion (Panthera leo)"),
    ],
)
def test_classes_that_only_look_like_splits_masks_or_contexts_stay_classes(tmp_path, classes):
    found = read(files(tmp_path, *(f"{name}/{{}}.png" for name in classes)))
    assert contents(found) == ({("train", name) for name in classes}, 3 * len(classes)) and not found.has_attribute


@pytest.mark.parametrize("mask", ["{}_mask.png", "{}_mask_1.png", "{}-segmentation.png"])
def test_masks_named_after_their_images_are_left_out(tmp_path, mask):
    found = read(files(tmp_path, "a/{}.jpg", "b/{}.jpg", f"a/{mask}", f"b/{mask}"))
    assert {record.image.suffix for record in found.records} == {".jpg"}
    assert any("6 files are masks" in warning for warning in found.warnings)


def test_a_competitions_unlabelled_images_are_listed_and_never_trained_on(tmp_path):
    found = read(files(tmp_path, "seg_train/a/{}.jpg", "seg_train/b/{}.jpg", "seg_test/a/{}.jpg", "seg_pred/{}.jpg"))
    assert contents(found) == ({("train", "a"), ("train", "b"), ("test", "a")}, 9)
    assert [row.path for row in found.skipped] == [f"seg_pred/{number}.jpg" for number in range(3)]


@pytest.mark.parametrize(("column", "held_out"), [("is_valid", "val"), ("is_test", "test")])
def test_a_column_of_true_and_false_gives_the_splits(tmp_path, column, held_out):
    rows = [(f"{name}{number}.jpg", name, number == 0) for name in "ab" for number in range(3)]
    found = read(save_table(files(tmp_path, "a{}.jpg", "b{}.jpg") / "t.csv", rows, ["path", "label", column]))
    assert [record.split for record in found.records] == [held_out, "train", "train"] * 2


def test_an_id_that_two_files_have_is_refused(tmp_path):
    files(tmp_path, "a{}.jpg", "b{}.jpg", "b{}.png")
    rows = [(f"{name}{number}", name) for name in "ab" for number in range(3)]
    with pytest.raises(InputError, match=r"b0 could be any of .*b0.jpg, .*b0.png"):
        read(save_table(tmp_path / "t.csv", rows, ["path", "label"]))


def test_a_missing_image_is_not_taken_for_another_of_its_name(tmp_path, command):
    files(tmp_path, "a/{}.jpg", "b/{}.jpg")
    rows = [("a/0.jpg", "a"), ("a/1.jpg", "a"), ("a/2.jpg", "a")]
    rows += [("b/0.jpg", "b"), ("b/1.jpg", "b"), ("gone/b/2.jpg", "b")]
    table = save_table(tmp_path / "t.csv", rows, ["path", "label"])
    assert read(table).records[-1].image == tmp_path / "gone/b/2.jpg"
    refused(command(*prepare_flags(table, "own_data")), "gone/b/2.jpg")


def test_a_row_with_two_classes_is_refused(tmp_path):
    rows = [(f"{name}{number}.jpg", int(name == "a"), int(name == "b")) for name in "ab" for number in range(3)]
    table = save_table(
        files(tmp_path, "a{}.jpg", "b{}.jpg") / "t.csv", [*rows[1:], ("a0.jpg", 1, 1)], ["path", "a", "b"]
    )
    with pytest.raises(InputError, match="line 7: a, b: one class must have a 1"):
        read(table, label_column="a,b")


def test_a_stray_cell_in_a_class_column_is_named_by_its_line(tmp_path):
    rows = [(f"{name}{number}.jpg", int(name == "a"), int(name == "b")) for name in "ab" for number in range(3)]
    table = files(tmp_path, "a{}.jpg", "b{}.jpg") / "t.csv"
    with pytest.raises(InputError, match="line 7: a: one class must have a 1"):
        read(save_table(table, [*rows[1:], ("a0.jpg", "#N/A", 0)], ["path", "a", "b"]))


def test_naming_the_training_table_alone_warns_of_the_others(tmp_path, caplog):
    imagefolder_by_split(tmp_path, drawn(np.random.default_rng(0)), ".csv", dict(zip(SPLITS, SPLITS, strict=True)))
    read(tmp_path / "train/metadata.csv")
    assert "test, val beside" in caplog.text and "will not be read" in caplog.text


def test_a_stored_run_keeps_its_reading_with_a_warning(tmp_path, command):
    source = files(tmp_path / "data", *(f"seg_{split}/{name}/{{}}.png" for split in ("train", "test") for name in "ab"))
    flags = train_flags(source, tmp_path / "run", "own_data", train__steps=1, train__frozen=True)
    assert command(*flags, "--config.data.infer_layout=False").status == 0
    before = results(tmp_path / "run")
    assert list(before["splits"]["test"]["groups"]) == ["seg_test", "seg_train"]
    as_before_the_keys(tmp_path / "run", "infer_layout")

    again = command("eval", f"--workdir={tmp_path / 'run'}")
    assert again.status == 0 and results(tmp_path / "run")["splits"] == before["splits"]
    assert "keeps its reading of data.source" in again.stderr and "<split>/<class>" in again.stderr
    assert command(*flags).status == 0
