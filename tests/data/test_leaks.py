"""Held-out images reach no training data, be it as copies or through their patients."""

import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import predictions, prepare_flags, printed_counts, refused, save_pixels
from PIL import Image

from vitspur.data import copies
from vitspur.data.records import Record


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def copy_of(path, target, side=48):
    Image.open(path).convert("RGB").resize((side, side)).save(target, quality=85)
    return target


def groups(paths):
    marked = copies.marked([Record(str(path), path, 0, 0, "train") for path in paths])
    return {
        frozenset(one.image for one in marked if one.same_as == key) for key in {one.same_as for one in marked} - {""}
    }


def with_copies(data, of_rows, **cells):
    rows = rows_of(data)
    added = [rows[n] | {"path": copy_of(rows[n]["path"], f"images/copy{n}.jpg")} | cells for n in of_rows]
    return pets.write_csv(data, rows + added)


@pytest.mark.parametrize("seed", range(3))
def test_copies_are_found_in_any_order_and_look_alikes_are_not(here, seed):
    rng = np.random.default_rng(seed)
    originals = [save_pixels(Path(f"{n}.png"), pets.pixels((120, 110, 100), [seed, n], 96)) for n in range(40)]
    expected = set()
    for path in originals[:12]:
        suffix = rng.choice([".jpg", ".webp", ".png"])
        expected.add(frozenset([path, copy_of(path, Path(f"copy{path.stem}{suffix}"), int(rng.integers(48, 200)))]))
    scene = np.pad(pets.pixels((200, 60, 60), seed, 24), ((20, 20), (20, 20), (0, 0)), constant_values=90)
    for number in range(8):  # Takes of one scene, each with its own noise
        save_pixels(
            Path(f"take{number}.{('png', 'jpg')[number % 2]}"),
            (scene + rng.normal(0, 5, scene.shape)).clip(0, 255).astype(np.uint8),
        )
    save_pixels(Path("brighter.png"), np.asarray(Image.open(originals[20])) + np.uint8(2))
    paths = sorted(Path().glob("*.*"))
    assert groups(paths) == expected
    random.Random(seed).shuffle(paths)
    assert groups(paths) == expected


def test_real_copies_are_found_and_other_images_of_a_patient_are_not(real_data):
    found = groups(sorted((real_data / "xrays/images").glob("*.jpg")))
    pairs = ["017 189", "050 561", "110 326", "126 642", "290 524", "301 313", "432 476", "596 633"]
    assert sorted(" ".join(sorted(path.stem for path in group)) for group in found) == pairs


def test_copies_share_a_fold_and_a_drawn_split(audit, command):
    data = with_copies(pets.table(40, side=64), range(40))
    audit(f"--data={data}", "--quick", *pets.TINY)
    fold = {row["id"]: row["fold"] for row in rows_of("audit/folds.csv")}
    assert all(fold[f"images/pet{n}.png"] == fold[f"images/copy{n}.jpg"] for n in range(40))
    assert command(*pets.TRAIN, f"--config.data.source={data}", "--workdir=run").status == 0
    tested = {row["id"] for row in predictions(Path("run"))}
    assert len(tested) == 16 and all(
        (f"images/pet{n}.png" in tested) == (f"images/copy{n}.jpg" in tested) for n in range(40)
    )


def test_an_audit_leaves_out_what_was_trained_on_and_training_what_is_held_out(audit, command):
    data = with_copies(pets.table(40, side=64, split=lambda n: "test" if n < 20 else "train"), range(6), split="train")
    printed, results = audit(f"--data={data}", pets.model(), "--quick")
    assert results["splits"]["test"]["count"] == 14 and "6 of the 20 test images have a copy" in printed.stderr
    assert {row["path"] for row in rows_of("audit/skipped_rows.csv")} == {f"images/pet{n}.png" for n in range(6)}
    assert printed_counts(
        command(*prepare_flags(data, "own_data", data__val_share=0, eval__splits="test", train__eval_every=0))
    )["cat"] == (10, 0, 10)


def test_training_data_has_no_held_out_image_copy_or_patient(audit):
    splits = ["test"] * 40 + ["val"] * 10 + ["train"] * 20
    data = pets.table(70, side=64, split=splits.__getitem__, mrn=lambda n: f"M{min(n, 69 - n) if n > 67 else n}")
    data = with_copies(data, [44], split="train", mrn="M999")
    mask = np.pad(np.full((16, 16), 255, np.uint8), 24)
    for row in rows_of(data):
        save_pixels(Path("masks", Path(row["path"]).stem + ".png"), mask)
    flags = f"--data={data}", pets.model(), "--masks=masks", "--config.eval.interventions=background"
    assert audit(*flags, "--write-training-data=new")[0].status == 0
    swapped = {row["original"] for row in rows_of("new/edited.csv") if "background" in row["edit"]}
    assert swapped == {f"images/pet{n}.png" for n in range(50, 68)}
    refused(audit(*flags, "--keep=split=test", "--write-training-data=other")[0], "held out")


@pytest.mark.parametrize("column", ["mrn", "PatientID", "Subject ID", "anon_patient_code", "subject"])
def test_a_column_of_patients_is_the_unit(audit, command, column):
    data = pets.table(40, prediction=lambda n: "cat", study_id=lambda n: n // 2, **{column: lambda n: f"P{n // 4}"})
    assert audit(f"--data={data}", f"--predictions={data}")[1]["splits"]["test"]["units"] == 10
    assert json.loads(command("score", data, "--json").stdout)["units"] == 10
    assert "units" not in json.loads(command("score", data, "--json", "--unit-column=none").stdout)
    counts = printed_counts(command(*prepare_flags(data, "own_data")))
    assert counts["cat"] == counts["dog"] and all(count % 2 == 0 for count in counts["cat"])


def test_a_category_is_no_unit_and_two_rival_units_are_refused(audit):
    data = pets.table(24, subject=lambda n: ("pets", "wildlife", "farm")[n % 3])
    assert "units" not in audit(f"--data={data}", pets.model(), "--quick")[1]["splits"]["test"]
    data = pets.table(24, video_id=lambda n: n % 5, animal_id=lambda n: n // 4)
    refused(audit(f"--data={data}", pets.model(), "--quick")[0], "video_id, animal_id", "data.unit_column")


def test_compare_pairs_images_by_content(audit, command):
    model = pets.model(f"{pets.BY_COLOUR} + [[0, 3.0]]")
    audit(f"--data={pets.folders(count=10)}", model, "--quick", workdir="first")
    for path in shutil.copytree("photos", Path("renamed")).glob("*/*.png"):
        path.rename(path.with_stem(f"x{9 - int(path.stem)}"))
    audit("--data=renamed", model, "--quick", workdir="second")
    same, renamed = (json.loads(command("compare", "first", one, "--json").stdout) for one in ("first", "second"))
    assert 0.5 < same["average"]["first"] < 1 and renamed == same and same["paired_by"] == "content"
    save_pixels(Path("photos/cat/3.png"), pets.pixels(pets.COLOURS["cat"], 99))
    audit("--data=photos", model, "--quick", workdir="second")
    refused(command("compare", "first", "second"), "cat/3.png", "other pixels")
