"""Cues that no list holds, on drawn objects and on functions whose cues are known."""

import csv

import numpy as np
import pytest
from helpers import save_pixels
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import vitspur
from vitspur.annotators.words import WordScorer
from vitspur.audits import gates
from vitspur.data.formats.images import decode
from vitspur.errors import NotMetError

pytestmark = pytest.mark.usefixtures("colour_patches")

SIDE = 64
OBJECT = np.s_[20:44, 20:44]
MAGENTA = (255, 0, 255)


def scene(number, label, sticker=False, badge=False, has_object=True):
    """A square whose upper or lower half is light, by its class, on a smooth grey ground."""
    rng = np.random.default_rng(number)
    pixels = 110 + 60 * ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE, 3)), (3, 3, 0))
    if has_object:
        pixels[OBJECT] = np.repeat([(240, 200, 60), (170, 130, 0)][:: 1 - 2 * label], 12, axis=0)[:, None]
    else:
        pixels[:] += 6 * (np.indices((SIDE, SIDE))[label] % 2)[..., None]
    if badge:
        pixels[28:36, 28:36] = (0, 200, 255)
    if sticker:
        top, left = rng.permutation([rng.choice([0, 56]), 4 * rng.integers(15)])
        pixels[top : top + 8, left : left + 8] = MAGENTA
    return pixels.clip(0, 255).astype(np.uint8)


def write(folder, images, labels, splits=None):
    lines = ["path,label,split"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_pixels(folder / f"{number}.png", image)
        lines.append(f"{number}.png,{label},{splits[number] if splits else 'test'}")
    (folder / "data.csv").write_text("\n".join(lines))
    return folder / "data.csv"


def model(*senses):
    return lambda images: [[0, sum(sense(np.asarray(image, float)) for sense in senses)] for image in images]


def shape(x):
    return (x[38:42, 22:42, 1].mean() - x[22:26, 22:42, 1].mean()) / 35


def stripes(x):
    return (np.abs(np.diff(x[20:44, 20:44], axis=1)).mean() - np.abs(np.diff(x[20:44, 20:44], axis=0)).mean()) / 2.5


def magenta(x):
    return 6 * (np.sum(np.abs(x - MAGENTA).sum(axis=-1) < 100) > 12) - 3


def audit(function, data, interventions="background,concepts", **options):
    config = {"eval.interventions": interventions, "eval.analyses": "", "eval.sample": 100}
    return vitspur.audit(function, data, workdir=data.parent / "audit", config=config, **options)


def presence(done):
    return list(csv.DictReader((done.workdir / "cues.csv").read_text().splitlines()))


def statuses(done):
    return {check["name"]: check["status"] for check in done.results["checks"]}


def test_a_sticker_in_any_place_is_proved_where_it_is_used_and_cleared_where_not(tmp_path):
    labels = [n % 2 for n in range(160)]
    has_sticker = [bool(label) != (n % 20 < 2) for n, label in enumerate(labels)]
    data = write(tmp_path, map(scene, range(160), labels, has_sticker), labels)
    done = audit(model(shape, magenta), data, "concepts")
    cue = done.results["cues"][0]
    assert done.verdict == cue["verdict"] == "shortcut" and cue["interval"][0] > 0.7
    assert (cue["name"], cue["class"], cue["where"], cue["evidence"]) == ("unnamed pattern", "1", "off_object", "edit")
    rows = presence(done)
    assert roc_auc_score([has_sticker[int(row["id"][:-4])] for row in rows], [float(row["c1"]) for row in rows]) == 1
    # The images that proposed it did not prove it.
    edited = csv.DictReader((done.workdir / "analyses/edits_concepts.csv").read_text().splitlines())
    assert len({row["id"] for row in edited}) <= done.results["concepts"]["proving"] == 80 < len(rows)
    assert "with the unnamed pattern (outlined)" in done.page.partition("</header>")[0]

    done = audit(model(shape), data)
    assert done.verdict == "none_found" and done.results["concepts"]["moved"][0]["together"]["gap"] == 0
    assert np.isfinite([float(row[cue["id"]]) for row in presence(done) for cue in done.results["cues"]]).all()


@pytest.mark.slow
def test_a_cue_that_only_training_has_is_proved_and_missing_training_images_do_no_harm(tmp_path, badge_words):
    labels = [n % 2 for n in range(140)]
    images = [scene(n, label, sticker=n < 80 and label) for n, label in enumerate(labels)]
    data = write(tmp_path, images, labels, ["train"] * 80 + ["test"] * 60)
    done = audit(model(shape, magenta), data, "concepts,names")
    assert done.results["cues"][0]["name"] == "sticker"
    (moved,) = (entry for entry in done.results["concepts"]["moved"] if entry["verdict"] == "shortcut")
    assert (done.results["concepts"]["proposed_by"], moved["erased"], moved["added"]["gap"]) == ("training", None, 1)
    (tmp_path / "0.png").unlink()
    assert audit(model(shape, magenta), data, "concepts").results["concepts"]["proposed_by"] == "other"


@pytest.mark.slow
def test_without_an_object_the_concepts_still_give_a_verdict(tmp_path):
    labels = [n % 2 for n in range(120)]
    images = [scene(n, label, sticker=label and n % 10 > 1, has_object=False) for n, label in enumerate(labels)]
    data = write(tmp_path, images, labels)
    done = audit(model(stripes, magenta), data)
    assert (statuses(done)["background"], done.verdict) == ("skipped", "shortcut")
    assert audit(model(stripes), data).verdict == "none_found"
    assert audit(model(stripes), data, "background").verdict == "inconclusive"


@pytest.fixture
def badge_words(monkeypatch):
    """Stands in for SigLIP: the badge is a necktie, magenta is a sticker, and "a person" suits all else."""

    def of_images(_, images):
        pictures = [np.asarray(decode(example["image"]), float) for example in images.examples()]
        return np.array([[x[32, 32, 2] / 2000, (magenta(x) > 0) / 10, 0.06] for x in pictures])

    def of_texts(_, texts):
        return np.array([["necktie" in text, "with a sticker" in text, text == "a person"] for text in texts])

    monkeypatch.setattr(WordScorer, "of_images", of_images)
    monkeypatch.setattr(WordScorer, "of_texts", of_texts)


@pytest.mark.parametrize("words", ["colour_words", pytest.param("badge_words", marks=pytest.mark.slow)])
def test_a_cue_on_the_object_is_a_suspect_and_fails_the_gate(tmp_path, request, words):
    request.getfixturevalue(words)
    labels = [n % 2 for n in range(200)]
    has_badge = [n % 4 > 1 for n in range(200)]
    data = write(tmp_path, [scene(n, labels[n], badge=has_badge[n]) for n in range(200)], labels)
    done = audit(model(shape, lambda x: x[30:34, 30:34, 2].mean() / 60 - 0.5), data, "concepts,suspects")
    cue = done.results["cues"][0]
    assert (done.verdict, cue["class"], cue["where"], cue["evidence"]) == ("suspect", "1", "on_object", "groups")
    rows = presence(done)
    assert roc_auc_score([has_badge[int(row["id"][:-4])] for row in rows], [float(row["c1"]) for row in rows]) == 1
    assert cue["name"] == ("necktie" if words == "badge_words" else "unnamed pattern on the object")
    assert ("a model's guess at a person's trait" in done.results["finding"]) == (words == "badge_words")
    with pytest.raises(NotMetError, match="the verdict is suspect"):
        gates.enforce({"": done.results}, True, None)
    assert audit(model(shape), data, "concepts,suspects").verdict == "none_found"


@pytest.mark.parametrize(
    ("tinted", "verdict"), [(np.s_[8:56, 8:56], "none_found"), (np.s_[:], "shortcut")], ids=["lemon", "cast"]
)
def test_the_objects_own_colour_is_no_shortcut_and_a_cast_is(tmp_path, tinted, verdict):
    labels = [n % 2 for n in range(80)]
    images = [scene(n, 0, has_object=False) for n in range(80)]
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[8:56, 8:56] = 255
    for number, image in enumerate(images):
        image[tinted] = image[tinted] * (1.0, 1.0, 1.0 - 0.5 * labels[number])
        save_pixels(tmp_path / "masks" / f"{number}.png", mask)
    by_colour = model(lambda x: 0.75 - x[OBJECT][..., 2].mean() / x[OBJECT][..., 0].mean())
    results = audit(by_colour, write(tmp_path, images, labels), "properties", masks=tmp_path / "masks").results
    colours = {entry["where"]: entry for entry in results["properties"]["measured"] if "cast" in entry["name"]}
    if verdict == "shortcut":
        assert list(colours) == ["whole_image"] and results["verdict"] == colours["whole_image"]["verdict"] == verdict
    else:
        assert (colours["on_object"]["effect"]["gap"], colours["on_object"]["verdict"]) == (1, None)
        assert colours["off_object"]["effect"]["gap"] == 0 and results["verdict"] != "shortcut"


@pytest.mark.parametrize(("side", "play"), [(24, 20), (16, 8)], ids=["large", "central"])
@pytest.mark.slow
def test_an_object_that_the_masks_miss_is_no_shortcut(tmp_path, side, play):
    """One class is a magenta sign, and its masks have only a speck in a corner."""
    rng = np.random.default_rng(0)
    labels = [int(n % 6 == 0) for n in range(120)]
    images = [scene(n, 0, has_object=False) for n in range(120)]
    for number, label in enumerate(labels):
        mask = np.zeros((SIDE, SIDE), np.uint8)
        if label:
            top, left = (SIDE - side) // 2 + rng.integers(1 - play, play, 2)
            images[number][top : top + side, left : left + side] = MAGENTA
            mask[-4:, -4:] = 255
        else:
            images[number][-16:] = (240, 200, 60)
            mask[-16:] = 255
        save_pixels(tmp_path / "masks" / f"{number}.png", mask)
    done = audit(model(magenta), write(tmp_path, images, labels), "concepts", masks=tmp_path / "masks")
    assert done.results["splits"]["test"]["average"] == 1
    assert not [cue for cue in done.results["cues"] if (cue["class"], cue["verdict"]) == ("1", "shortcut")]


def test_a_few_masks_of_training_images_teach_the_others(tmp_path):
    """Left alone, the masks would take the square in the middle."""
    labels = [n % 2 for n in range(50)]
    images = [scene(n, label, sticker=True) for n, label in enumerate(labels)]
    stickers = [(image == MAGENTA).all(axis=-1) for image in images]
    for number in range(10):
        save_pixels(tmp_path / "masks" / f"{number}.png", 255 * stickers[number].astype(np.uint8))
    data = write(tmp_path, images, labels, ["train"] * 10 + ["test"] * 40)
    done = audit(model(shape), data, "background", masks=tmp_path / "masks")
    for number in range(10, 50):
        mask = np.asarray(Image.open(done.workdir / f"analyses/masks/{number}.png")) > 0
        assert (mask & stickers[number]).sum() / (mask | stickers[number]).sum() > 0.5


@pytest.mark.slow
def test_of_many_classes_the_one_that_relies_on_its_background_is_followed_up(tmp_path):
    """A class is its object's red level. The model knows the last class by its blue ground alone."""
    labels = [f"{label:03}" for label in range(160) for _ in range(4)] + ["160"] * 40
    images = [scene(number, 0) for number in range(len(labels))]
    for image, label in zip(images, labels, strict=True):
        if label == "160":
            image[..., 2] += 40
        image[OBJECT] = (95 + int(label), 250, 0)

    def scores(pictures, uses_the_ground=True):
        pixels = np.array(pictures, float)
        logits = -np.abs(pixels[:, 32, 32, :1] - 95 - np.arange(161))
        logits[:, 160] -= uses_the_ground * 5 * (pixels[:, 0, :, 2].mean(axis=1) < 130)
        return logits

    data = write(tmp_path, images, labels)
    results = audit(scores, data, "background").results
    assert (results["verdict"], results["cues"][0]["class"]) == ("shortcut", "160")
    assert results["background"]["followed_up"] == ["160"] and results["background"]["classes"]["160"]["count"] == 40
    assert audit(lambda pictures: scores(pictures, False), data, "background").verdict == "none_found"
