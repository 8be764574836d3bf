"""Checks see only a classifier, so they examine any model. A new check or intervention is a file and a line."""

import collections
import csv
import re
import shutil

import numpy as np
import pets
import pytest
from forked import QUICK
from helpers import ALL_ANALYSES, ROOT, logits, results, run_afresh, save_pixels, train_flags
from PIL import Image
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

import vitspur
from vitspur.data import pipeline
from vitspur.errors import InputError

MARGIN, FLIP = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)


def half_fooled(images):
    """Looks at the square that is the bird, as much at how blue the image is, and at its height."""
    pixels = [np.asarray(image, float) for image in images]
    scores = [(each[12:24, 12:24].mean() - 100) / 100 + (each[..., 2] - each[..., 1]).mean() / 150 for each in pixels]
    return np.outer(np.add(scores, [(len(each) - 41.5) / 20 for each in pixels]), [-1, 2])


def on_files(paths):
    return half_fooled([Image.open(path).convert("RGB") for path in paths])


def test_a_numpy_function_gets_groups_consistency_and_the_energy_score(birds, probes, tmp_path):
    seen = []
    pairs = probes["data__pairs"]

    def model(images):
        seen.extend(images)
        return half_fooled(images)

    config = {"data.pairs": pairs, "data.ood": probes["data__ood"], "eval.interventions": "", "eval.slices": "on"}
    found = vitspur.audit(model, birds, workdir=tmp_path, config=config).results

    rows = list(csv.DictReader((birds / "metadata.csv").read_text().splitlines()))
    test = [row for row in rows if row["split"] == "2"]
    labels = [int(row["y"]) for row in rows]
    scores = on_files(birds / row["img_filename"] for row in test)
    right = collections.Counter(
        (row["y"], row["place"]) for row, s in zip(test, scores, strict=True) if s.argmax() == int(row["y"])
    )
    counted = [group["correct"] for group in found["splits"]["test"]["groups"].values()]
    assert counted == [right[y, place] for y in "01" for place in "01"] and 12 < sum(counted) < 23

    land, water = (
        on_files(pairs / f"{place}_bg/images" / row["img_filename"] for row in rows).argmax(axis=1) == labels
        for place in ("land", "water")
    )
    assert 0 < found["consistency"]["joint"] == np.mean(land & water) < 1

    scenes = on_files(probes["data__ood"].rglob("*.jpg"))
    expected = roc_auc_score([1] * len(test) + [0] * len(scenes), logsumexp(np.vstack([scores, scenes]), axis=1))
    assert found["ood"]["energy"]["auroc"] == pytest.approx(expected)
    assert found["ood"]["feature_distance"] is found["rollout"] is None
    assert found["skipped"] == dict.fromkeys(("masked_attention", "rollout", "slices"), "model gives only its scores")
    to_see_that_it_repeats = len(test) + 2 + 4
    assert len(seen) - to_see_that_it_repeats == len(test) + 2 * len(rows) + len(scenes), "each image is shown once"


@pytest.mark.parametrize(
    "answer", [lambda n: np.zeros((n, 3)), lambda n: np.zeros((n, 2, 2)), lambda n: np.full((n, 2), np.nan)]
)
def test_a_function_that_returns_no_logits_is_refused(birds, tmp_path, answer):
    with pytest.raises(InputError, match=r"finite logits of shape \(23, 2\) for test"):
        vitspur.audit(lambda images: answer(len(images)), birds, workdir=tmp_path, quick=True)


def add_to_a_list(path, module, name, after):
    """Adds the one line, and its import."""
    text = path.read_text().replace("\nfrom vitspur", f"\nfrom vitspur.checks.{module} import {name}\nfrom vitspur", 1)
    assert after in text
    path.write_text(text.replace(after, f"{after}\n    {name}(),"))


def test_a_check_and_an_intervention_are_each_one_file_and_one_line(here):
    for name in ("vitspur", "configs"):
        shutil.copytree(ROOT / name, here / name)
    checks = here / "vitspur/checks"
    (checks / "margin.py").write_text(MARGIN)
    add_to_a_list(checks / "listing.py", "margin", "Margin", after="Slices(),")
    (checks / "properties/flip.py").write_text(FLIP)
    add_to_a_list(checks / "properties/experiments.py", "properties.flip", "Flip", after="marks.Marks(),")

    for number in range(80):  # Only dogs are lighter on the left. The model takes all else for a cat.
        picture = pets.pixels((100, 100, 100), number)
        picture[:, :16] += np.uint8(60 * (number % 2))
        save_pixels(here / "photos" / ("cat", "dog")[number % 2] / f"{number}.png", picture)
    model = pets.model("[[30, np.mean(np.array(one)[:, :16]) - np.mean(np.array(one)[:, 16:])] for one in images]")
    flags = "--data=photos", model, "--config.eval.interventions=properties", "--workdir=audit"
    done = run_afresh("audit", *flags, prelude=QUICK)
    assert done.status == 0, done.stderr

    found = results(here / "audit")
    page = (here / "audit/report.html").read_text()
    margin = np.abs(np.diff(logits(here / "audit"))).mean()
    for sentence in (f"The margin is {margin:.4f}.", "relies on the orientation as a shortcut"):
        assert sentence in done.stdout and sentence in page
    verdicts = {cue["name"]: cue["verdict"] for cue in found["cues"]}
    assert (verdicts["orientation"], verdicts["margin"], found["checks"][-1]["name"]) == (
        "shortcut",
        "harder",
        "margin",
    )
    assert "The same image unchanged and mirrored" in page


def test_one_pass_over_each_set_serves_every_check_and_the_refit(birds, probes, tmp_path, command, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    passes = []
    batches = pipeline.eval_batches

    def counted(examples, **options):
        passes.append((len(examples), options["batch_size"]))
        return batches(examples, **options)

    monkeypatch.setattr(pipeline, "eval_batches", counted)
    settings = {"eval__analyses": ALL_ANALYSES, "eval__splits": "train,val,test", "refit__method": "ridge"}
    flags = train_flags(birds, tmp_path / "run", train__eval_every=12, eval__batch_size=7, **settings, **probes)
    assert command(*flags).status == 0
    # The three splits, the pairs' images, the 8 whose whole rollout is pictured, and the OOD scenes.
    assert passes == [(count, 7) for count in (13, 37, 23, 146, 8, 14)]
