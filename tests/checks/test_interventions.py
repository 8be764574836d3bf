"""Proof by intervention, on drawn objects and on functions whose cues are known."""

import collections
import csv
import io
import json

import numpy as np
import pytest
import scenes
from helpers import refused, results, run_afresh, save_pixels, snapshot
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

import vitspur
from vitspur.annotators import words
from vitspur.annotators.objects import ObjectFinder
from vitspur.annotators.tokens import PatchReader
from vitspur.checks.edits import Materials
from vitspur.checks.properties import quality
from vitspur.data import image_sets
from vitspur.data.masks import covered
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.progress import silent

COUNT = 100
SIDE = 64
OBJECT = np.s_[22:42, 22:42]
PLANTED = {
    "mark at the bottom right": lambda image: ImageDraw.Draw(image).text((42, 50), "WM", "white") or image,
    "colour cast": lambda image: Image.fromarray(np.uint8(np.asarray(image) * (1.4, 0.8, 0.8))),
    "brightness": lambda image: image.point(lambda value: value // 2),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "noise": lambda image: Image.blend(image, Image.effect_noise(image.size, 100).convert("RGB"), 0.2),
    "compression": lambda image: image.save(file := io.BytesIO(), "JPEG", quality=10) or Image.open(file),
    "greyscale": lambda image: image.convert("L").convert("RGB"),
}
# How a model might notice each, written without the product's own measures.
SENSES = {
    "mark at the bottom right": lambda x: np.sort(x[50:62, 42:62].min(axis=-1), axis=None)[-20:].mean(),
    "colour cast": lambda x: x[..., 0].mean() / x[..., 1].mean(),
    "brightness": lambda x: -x.mean(),
    "blur": lambda x: -np.abs(np.diff(x, axis=0)).max() / x.mean(),
    "noise": lambda x: np.median(np.abs(np.diff(x, 2, axis=0))),
    "compression": lambda x: np.mean(np.diff(x[..., 1], axis=1) == 0),
    "greyscale": lambda x: -x.std(axis=-1).mean(),
}


def scene(number, label, place=None):
    """A square whose upper or lower half is light, by its class, on a smooth ground that `place` tints."""
    rng = np.random.default_rng(number)
    pixels = 100 + 150 * ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE, 3)), (3, 3, 0))
    if place is not None:
        pixels[..., 1 + place] += 100
    pixels[OBJECT] = np.repeat([170, 20][:: 1 - 2 * label], 10)[:, None, None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_set(folder, images):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[OBJECT] = 255
    for number, image in enumerate(images):
        save_pixels(folder / "data" / "ab"[number % 2] / f"{number}.png", np.asarray(image))
        save_pixels(folder / "masks" / f"{number}.png", mask)
    return folder / "data"


def by_sense(sense, cut=0):
    return lambda images: [[0, sense(np.asarray(image, float)) - cut] for image in images]


def sensing(name, images):
    values = np.array([SENSES[name](np.asarray(image, float)) for image in images])
    return by_sense(SENSES[name], (np.median(values[::2]) + np.median(values[1::2])) / 2)


by_object = by_sense(lambda x: (x[34:40, 24:40].mean() - x[24:30, 24:40].mean()) / 10)
by_place = by_sense(lambda x: (x[:8, :, 2].mean() - x[:8, :, 1].mean()) / 10)


def audit(model, data, workdir, interventions, **options):
    return vitspur.audit(
        model, data, workdir=workdir, config={"eval.interventions": interventions, "eval.analyses": ""}, **options
    ).results


def measured(found):
    return {one["name"]: one for one in found["properties"]["measured"]}


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Read only. No image goes against the shortcut."""
    return write_set(tmp_path_factory.mktemp("skewed"), [scene(n, n % 2, n % 2) for n in range(COUNT)])


def test_a_background_is_proven_and_named_without_one_counter_example(skewed, tmp_path, colour_words):
    found = audit(by_place, skewed, tmp_path, "background,names,occlusion", masks=skewed.parent / "masks")
    assert found["splits"]["test"]["average"] == 1 and found["verdict"] == "shortcut"
    swapped = found["background"]
    assert (swapped["same_class"], swapped["other_class"], swapped["masks"]["given"]) == (1, 0, COUNT)
    assert all(0.85 < one["interval"][0] < one["gap"] == 1 for one in swapped["classes"].values())
    named = {(one["name"], one["class"], one["verdict"], one["labelled_by"]) for one in found["cues"]}
    assert named == {("forest", "a", "shortcut", "model"), ("ocean", "b", "shortcut", "model")}
    page = (tmp_path / "report.html").read_text()
    assert "Class a goes with “forest”; on “ocean” it falls from 100% to 0%." in page
    assert "The same object on two backgrounds" in page.partition("</header>")[0] and str(tmp_path.parent) not in page

    # Covering the top rows weakens every answer, and nothing else matters.
    maps = np.load(tmp_path / "analyses/occlusion.npz")["maps"]
    assert maps.shape == (6, 8, 8) and np.abs(maps[:, 0]).min() > 0 and not maps[:, 2:].any()


def test_a_word_alone_gives_no_verdict(skewed, tmp_path, colour_words):
    found = audit(by_object, skewed, tmp_path, "background,names", masks=skewed.parent / "masks")
    assert found["verdict"] == found["background"]["verdict"] == "none_found" and found["background"]["gap"] == 0
    assert {(word["name"], word["offered"]) for word in found["names"]["found"]} == {("forest", True), ("ocean", True)}
    assert [(cue["name"], cue["verdict"]) for cue in found["cues"]] == [("background", "none_found")]
    found = audit(by_place, skewed, tmp_path, "background,names")
    assert (found["verdict"], found["background"], found["cues"]) == ("inconclusive", None, [])


def test_the_background_shows_in_a_balanced_set_too(tmp_path):
    data = write_set(tmp_path, [scene(n, n % 2, n // 2 % 2) for n in range(2 * COUNT)])
    found = audit(by_place, data, tmp_path / "audit", "background", masks=tmp_path / "masks")["background"]
    assert abs(found["gap"]) < 0.1 and (found["verdict"], found["decided"]) == ("shortcut", "by_leaning")


@pytest.mark.slow
def test_written_masks_and_words_can_be_fed_back(skewed, tmp_path, colour_words):
    first = audit(by_place, skewed, tmp_path / "first", "background,names", masks=skewed.parent / "masks")
    again = audit(by_place, skewed, tmp_path / "again", "background", masks=tmp_path / "first/analyses/masks")
    assert again["background"] == first["background"]
    options = {"image_folder": skewed, "attributes": ["place"], "quick": True}
    found = vitspur.audit(
        by_place, tmp_path / "first/analyses/words.csv", workdir=tmp_path / "words", **options
    ).results
    groups = found["splits"]["test"]["groups"]
    assert groups["a/forest"]["count"] == groups["b/ocean"]["count"] == COUNT // 2


@pytest.mark.parametrize("names", [*([name] for name in PLANTED), ["mark at the bottom right", "colour cast"]], ids=str)
@pytest.mark.slow
def test_a_planted_cue_is_found_where_it_is_used_and_cleared_where_not(tmp_path, names):
    images = [scene(n, n % 2) for n in range(COUNT)]
    for name in names:
        images[1::2] = map(PLANTED[name], images[1::2])
    data = write_set(tmp_path, images)
    for name in names:
        found = audit(sensing(name, images), data, tmp_path / "audit", "properties")
        assert found["verdict"] == measured(found)[name]["verdict"] == "shortcut" and name in found["leading"]["names"]
    found = audit(by_object, data, tmp_path / "audit", "properties")
    assert all(
        (measured(found)[name]["offered"], measured(found)[name]["verdict"]) == (True, "none_found") for name in names
    )
    assert found["verdict"] != "shortcut"


def test_size_is_reported_but_proves_nothing(tmp_path):
    data = write_set(tmp_path, [scene(n, n % 2).resize((SIDE + n % 2, SIDE)) for n in range(COUNT)])
    found = audit(by_object, data, tmp_path / "audit", "properties")
    assert [(measured(found)[name]["auroc"], measured(found)[name]["verdict"]) for name in ("size", "aspect")] == [
        (1, None)
    ] * 2
    assert found["verdict"] == "inconclusive"


def test_training_data_for_a_model_from_elsewhere(skewed, tmp_path, colour_words):
    options = {"masks": skewed.parent / "masks", "write_training_data": tmp_path / "new"}
    before = snapshot(skewed)
    audit(by_place, skewed, tmp_path / "audit", "background", **options)
    edited, groups = (
        list(csv.DictReader((tmp_path / "new" / name).read_text().splitlines()))
        for name in ("edited.csv", "groups.csv")
    )
    swapped = [row for row in edited if "another class's background" in row["edit"]]
    images = [Image.open(tmp_path / "new" / row["path"]) for row in swapped]
    labels = [row["label"] == "b" for row in swapped]
    assert len(swapped) == COUNT and np.argmax(by_object(images), 1).tolist() == labels
    assert (np.argmax(by_place(images), 1) != labels).all()
    assert {(row["label"], row["attribute"], row["labelled_by"]) for row in groups} == {
        ("a", "forest", "model"),
        ("b", "ocean", "model"),
    }
    assert json.loads((tmp_path / "new/about.json").read_text())["format_version"] == 2 and snapshot(skewed) == before
    with pytest.raises(InputError, match="is not empty"):
        audit(by_place, skewed, tmp_path / "audit", "background", **options)


def test_two_cues_are_moved_apart_and_together(tmp_path):
    names = ["mark at the bottom right", "brightness"]
    images = [scene(n, n % 2) for n in range(COUNT)]
    for name in names:
        images[1::2] = map(PLANTED[name], images[1::2])
    mark, dark = (sensing(name, images) for name in names)

    def both(pictures):
        return np.sign(mark(pictures)) + np.sign(dark(pictures)) + np.array([[0, 0.1]])  # Either cue alone is enough.

    audit(both, write_set(tmp_path, images), tmp_path / "audit", "properties", write_training_data=tmp_path / "new")
    rows = csv.DictReader((tmp_path / "new/edited.csv").read_text().splitlines())
    together = [row for row in rows if row["label"] == "a" and "mark" in row["edit"] and "dark" in row["edit"]]
    pictures = [Image.open(tmp_path / "new" / row["path"]) for row in together]
    assert len(together) == COUNT // 2 and np.mean(both(pictures)[:, 1] > 2) > 0.9


@pytest.mark.slow
def test_without_the_network_an_audit_says_what_it_skipped(skewed, tmp_path, no_internet):
    (tmp_path / "net.py").write_text("def scores(images): return [[0, 1]] * len(images)")
    flags = "audit", f"--data={skewed}", f"--model={tmp_path / 'net.py'}:scores", f"--workdir={tmp_path / 'audit'}"
    done = run_afresh(*flags, env={"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")})
    found = results(tmp_path / "audit")
    assert done.status == 0 and found["properties"] and found["occlusion"]
    assert "eval.mask_weights" in found["skipped"]["background"] and "eval.word_weights" in found["skipped"]["names"]


def test_weights_that_were_named_must_be_there(skewed, tmp_path, command):
    (tmp_path / "net.py").write_text("def scores(images): raise SystemExit")
    flags = "audit", f"--data={skewed}", f"--model={tmp_path / 'net.py'}:scores", f"--workdir={tmp_path / 'audit'}"
    refused(command(*flags, f"--config.eval.word_weights={tmp_path / 'absent'}"), "eval.word_weights")
    refused(command(*flags, "--quick", f"--write-training-data={tmp_path / 'new'}"), "neither --quick")


@pytest.mark.hub
def test_masks_fit_lesions_and_find_no_object_in_x_rays(real_data, as_users_compile):
    def masked(folder):
        records = [Record(path.name, path, 0, 0, "test") for path in sorted(folder.glob("*.jpg"))[::9][:32]]
        images = image_sets.checked(records, "images", silent)
        return ObjectFinder(PatchReader("", silent), images, {}).masked(images)

    lesions = masked(real_data / "lesions/images")
    overlaps = []
    for record, mask in zip(lesions.images.records, lesions.masks, strict=True):
        drawn = np.asarray(Image.open(real_data / "lesions/masks" / f"{record.image.stem}.png")) > 0
        ours = covered(mask, drawn.shape[::-1])
        overlaps.append((drawn & ours).sum() / (drawn | ours).sum())
    assert sum(overlaps) / 32 > 0.5 and masked(real_data / "xrays/images").has_no_objects


def test_every_prompt_of_the_vocabulary_comes_embedded():
    scorer = words.WordScorer("", [], silent)
    with np.load(words.EMBEDDED) as stored:
        assert set(stored["texts"]) == {prompt for question in words.VOCABULARY for prompt in scorer.prompts(question)}


@pytest.mark.hub
def test_those_embeddings_are_the_published_text_towers(as_users_compile):
    scorer = words.WordScorer("", [], silent)
    with np.load(words.EMBEDDED) as stored:
        assert stored["digest"] == scorer.digest
        assert np.allclose(next(scorer.embed(stored["texts"][::60])), stored["embeddings"][::60], rtol=2e-3, atol=1e-3)


def test_each_edited_images_answer_is_stored_with_a_record_that_makes_it_again(tmp_path):
    images = [scene(n, n % 2) for n in range(COUNT)]
    images[1::2] = map(PLANTED["brightness"], images[1::2])
    model = sensing("brightness", images)
    data = write_set(tmp_path, images)
    audit(model, data, tmp_path / "audit", "properties")
    rows = csv.DictReader((tmp_path / "audit/analyses/edits_properties.csv").read_text().splitlines())
    of_brightness = [row for row in rows if row["cue"] == "brightness"]
    assert len(of_brightness) == 2 * COUNT
    for row in of_brightness:
        record = json.loads(row["edit"])
        edit = getattr(quality, record.pop("edit"))(**record)
        again = edit.apply(Image.open(data / row["id"]), Materials())
        assert float(row["logit_1"]) == pytest.approx(model([again])[0][1], abs=1e-4)


def test_the_report_and_the_repair_share_each_intervention_and_the_table_is_read_once(here, monkeypatch):
    scenes.write(here)
    opened = []
    shown = collections.Counter()
    open_file = io.open
    monkeypatch.setattr(
        io, "open", lambda file, *more, **options: opened.append(file) or open_file(file, *more, **options)
    )

    def model(pictures):
        shown.update(picture.tobytes() for picture in pictures)
        return [np.asarray(picture, float)[:4, :, 1:].mean(axis=(0, 1)) for picture in pictures]

    audit(model, "scenes.csv", "audit", "background,properties", masks="masks", write_training_data="new")
    assert [str(file) for file in opened].count("scenes.csv") == 1
    assert json.loads((here / "new/about.json").read_text())["edited"]
    assert np.median(list(shown.values())) == 1
