"""`vitspur compose`."""

import collections
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import refused, results, snapshot, train_flags
from PIL import Image

from vitspur.data.compose import ingredients, plan

SPECIES = {"017.Cardinal": 0, "144.Common_Tern": 1, "088.Western_Meadowlark": 1}
SCENES = ("b/bamboo_forest", "f/forest/broadleaf", "o/ocean", "l/lake/natural")
DATASET = "waterbird_complete95_forest2water2"


@pytest.fixture(scope="module")
def pantry(tmp_path_factory):
    """White birds in the left half, fading out; each scene is one colour that tells which it is. Read only."""
    root = tmp_path_factory.mktemp("ingredients")
    listing = []
    splits = []

    def save(image, path):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path)

    for number in range(1, 91):
        name = f"{list(SPECIES)[number % 3]}/{number}.jpg"
        save(Image.new(["RGB", "L"][number % 2], (96, 32), "white"), f"CUB_200_2011/images/{name}")
        mask = Image.fromarray(np.repeat(np.uint8([[255, 128, 0]] * 32), 32, axis=1))
        save(mask.convert(["L", "LA", "RGB"][number // 3 % 3]), f"segmentations/{name[:-4]}.png")
        listing.append(f"{number} {name}\n")
        splits.append(f"{number} {int(number <= 60)}\n")
    (root / "CUB_200_2011/images.txt").write_text("".join(listing))
    (root / "CUB_200_2011/train_test_split.txt").write_text("".join(reversed(splits)))
    for kind, category in enumerate(SCENES):
        for number in range(40):
            save(Image.new("RGB", (20, 30), (6 * number, 60 * kind, 0)), f"places/data_256/{category}/{number:08d}.jpg")
    return root


@pytest.fixture
def copy(pantry, tmp_path):
    return shutil.copytree(pantry, tmp_path / "in")


def flags(root, output, *more, places="places"):
    inputs = f"--cub={root / 'CUB_200_2011'}", f"--masks={root / 'segmentations'}", f"--places={root / places}"
    return "compose", *inputs, f"--output={output}", *more


def metadata(folder):
    with (folder / "metadata.csv").open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


def test_each_image_is_its_bird_on_the_scene_that_its_row_names(pantry, tmp_path, command):
    before = snapshot(pantry)
    assert command(*flags(pantry, tmp_path)).status == 0
    assert snapshot(pantry) == before

    def assert_shows(path, scene):
        colour = np.array(Image.open(pantry / "places/data_256" / scene[1:]).getpixel((0, 0)), float)
        expected = [(255, 255, 255), (colour + 255) / 2, colour]
        np.testing.assert_allclose(np.asarray(Image.open(path))[16, [16, 48, 80]], expected, atol=4)  # JPEG

    rows = metadata(tmp_path / DATASET)
    assert list(rows[0]) == ["img_id", "img_filename", "y", "split", "place", "place_filename"]
    assert len(rows) == 90
    for row, pair in zip(rows, metadata(tmp_path / "waterbird_bg"), strict=True):
        name = row["img_filename"]
        assert row.items() <= pair.items()
        assert int(row["y"]) == SPECIES[name.split("/")[0]]
        assert (row["split"] == "2") == (int(row["img_id"]) > 60)
        assert SCENES.index(row["place_filename"][1:].rpartition("/")[0]) // 2 == int(row["place"])
        assert_shows(tmp_path / DATASET / name, row["place_filename"])
        for place, where in enumerate(("land", "water")):
            assert SCENES.index(pair[f"{where}_filename"][1:].rpartition("/")[0]) // 2 == place
            assert_shows(tmp_path / f"waterbird_bg/{where}_bg/images" / name, pair[f"{where}_filename"])
        mask = Image.open((tmp_path / "segmentations" / name).with_suffix(".png"))
        assert np.asarray(mask)[0, ::32].tolist() == [255, 128, 0]
    assert len({row["place_filename"] for row in rows}) == 90
    Image.open(tmp_path / "contact_sheet.png").verify()


def test_the_same_seed_gives_the_same_bytes(pantry, tmp_path, command):
    for name, seed in (("first", 3), ("again", 3), ("other", 4)):
        command(*flags(pantry, tmp_path / name, f"--seed={seed}"))
    assert contents(tmp_path / "first") == contents(tmp_path / "again")
    assert metadata(tmp_path / "first" / DATASET) != metadata(tmp_path / "other" / DATASET)


def test_labels_are_the_published_ones_unless_corrected(pantry, tmp_path, command):
    assert "30 land birds are labelled waterbird" in command(*flags(pantry, tmp_path / "published")).stderr
    assert command(*flags(pantry, tmp_path / "corrected", "--correct-labels")).stderr == ""
    assert all(
        (row["y"] == "1") == ("Tern" in row["img_filename"]) for row in metadata(tmp_path / "corrected" / DATASET)
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_keeps_its_promises(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(12, 300)
    correlation = rng.choice([0, 0.5, 0.95, 1, rng.uniform()])
    birds = [
        ingredients.Bird(str(n), f"{list(SPECIES)[n % 3]}/{n}.jpg", None, None, n < 3 or rng.random() < 0.5)
        for n in range(count)
    ]
    scenes = [[ingredients.Scene(place, Path(str(n))) for n in range(rng.integers(4, 250))] for place in "lw"]
    made = plan.make(birds, scenes, correlation=correlation, seed=seed, ood_share=0.2, correct_labels=False)

    counts = collections.Counter((one.split, one.label, one.place == one.label) for one in made.composites)
    for split, label in np.ndindex(3, 2):
        matching = counts[split, label, True]
        total = counts[split, label, True] + counts[split, label, False]
        assert abs(matching - total * (0.5 if split else correlation)) <= 0.5

    splits_of_scene = collections.defaultdict(set)
    for one in made.composites:
        for scene in one.scenes:
            splits_of_scene[scene].add(one.split)
    assert all(len(splits) == 1 for splits in splits_of_scene.values())
    for place, name in enumerate(("land", "water")):
        assert len(made.ood[place]) == round(0.2 * len(scenes[place]))
        assert not splits_of_scene.keys() & made.ood[place]
        used = [one.scenes[place] for one in made.composites if one.place == place]
        reused = len(set(used)) < len(used)
        assert reused == any(f"The {name} scenes ran short" in note for note in made.notes)
        assert not (reused and len(used) + 3 <= len(scenes[place]) - len(made.ood[place]))


def test_scenes_that_run_short_or_are_copies(copy, tmp_path, command):
    shutil.rmtree(copy / "places/data_256/l")
    for path in sorted((copy / "places/data_256/o/ocean").iterdir())[10:]:
        shutil.copy(path.with_name("00000000.jpg"), path)
    result = command(*flags(copy, tmp_path / "out"))
    for note in ("no l/lake/natural scenes", "30 water scenes are copies", "reused within a split, never across"):
        assert note in result.stderr
        assert note in " ".join(json.loads((tmp_path / "out/compose.json").read_text())["notes"])


@pytest.mark.parametrize("root", ["data_large/train", "train"])
def test_other_layouts_of_the_ingredients(pantry, copy, tmp_path, command, root):
    (copy / "segmentations").rename(copy / "CUB_200_2011/segmentations")
    for category in SCENES:
        target = copy / "365" / root / (category[2:].replace("/", "-") if root == "train" else category)
        shutil.copytree(copy / "places/data_256" / category, target)
    (copy / "365/val/ocean").mkdir(parents=True) if root == "train" else None
    command(*flags(pantry, tmp_path / "expected"))
    command("compose", f"--cub={copy}", f"--masks={copy}", f"--places={copy / '365'}", f"--output={tmp_path / 'out'}")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("segmentations/017.Cardinal/3.png", None, "--masks: 1 of 90 files are missing"),
        ("segmentations/017.Cardinal/90.png", Image.new("L", (9, 9)), "but its photo is (96, 32)"),
        ("CUB_200_2011/images/017.Cardinal/90.jpg", "cut", "Cannot read the image"),
        ("CUB_200_2011/images.txt", None, "--cub: there is no images.txt"),
        ("CUB_200_2011/images.txt", "1 ../../outside.jpg", "not of the form species/photo.jpg"),
        ("CUB_200_2011/images.txt", "3 017.Cardinal/3.jpg", "no waterbird among its training images"),
        ("CUB_200_2011/train_test_split.txt", "1 1", "line 2: train_test_split.txt has no image number 2"),
    ],
)
def test_bad_ingredients_leave_no_output(copy, tmp_path, command, path, content, message):
    (copy / path).unlink()
    if content:
        (copy / path).write_text(content) if isinstance(content, str) else content.save(copy / path)
    refused(command(*flags(copy, tmp_path / "out")), message)
    assert not (tmp_path / "out").exists()


def test_an_empty_mask_is_pointed_out(copy, tmp_path, command):
    Image.new("L", (96, 32), 1).save(copy / "segmentations/017.Cardinal/3.png")
    assert "show no bird: 017.Cardinal/3.jpg" in command(*flags(copy, tmp_path / "out")).stderr


def test_bad_flags(pantry, tmp_path, command):
    for flag in ("--correlation=95", "--correlation=nan", "--seed=-1"):
        refused(command(*flags(pantry, tmp_path / "out", flag)), flag.partition("=")[0])
    refused(command(*flags(pantry, tmp_path / "out", "--ood-share=1")), "each split needs its own")
    refused(command(*flags(pantry, tmp_path / "out", places="segmentations")), "--places: none of")
    refused(command(*flags(pantry, pantry)), "already holds something else")


@pytest.mark.slow
def test_real_birds_at_another_correlation_train_unchanged(real_data, tmp_path, command):
    root = real_data / "birds50/ingredients"
    output = tmp_path / "out"
    assert command(*flags(root, output, "--correlation=0.8", places="data_256")).status == 0
    rows = metadata(output / "waterbird_complete80_forest2water2")
    for label in "01":
        matching = [row["place"] == label for row in rows if (row["split"], row["y"]) == ("0", label)]
        assert np.mean(matching) == pytest.approx(0.8, abs=0.005)

    used = {pair[f"{place}_filename"] for pair in metadata(output / "waterbird_bg") for place in ("land", "water")}
    ood = set(snapshot(output / "placesbg").values())
    assert len(ood) == 300
    assert not ood & {(root / "data_256" / name[1:]).read_bytes() for name in used}

    assert command(*train_flags(output, tmp_path / "run")).status == 0
    assert results(tmp_path / "run")["splits"]["test"]["count"] == sum(row["split"] == "2" for row in rows)
