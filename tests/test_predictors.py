"""Evaluators see only a predictor, so they examine any model, and a new one is a file and a line."""

import collections
import csv
import shutil

import numpy as np
import pytest
from forked import QUICK
from helpers import ALL_ANALYSES, ROOT, logits, results, run_afresh, train_flags
from PIL import Image
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from vitspur.data import pipeline, readers, store
from vitspur.errors import InputError
from vitspur.evaluators import suite
from vitspur.evaluators.base import Options
from vitspur.predictors.function import FunctionPredictor
from vitspur.predictors.outputs import Checked
from vitspur.progress import silent

MARGIN = """
from vitspur.evaluators.base import Evaluator, Findings
from vitspur.report.sections import Section


class Margin(Evaluator):
    name, title = "margin", "Mean margin"

    def evaluate(self, predictor, stored):
        logits = predictor.logits(self.dataset.images("test"))
        return Findings({self.name: {"mean": float(abs(logits[:, 0] - logits[:, 1]).mean())}})

    @classmethod
    def sections(cls, results):
        return [Section(cls.title, f"The margin is {results[cls.name]['mean']:.4f}.")]
"""


def half_fooled(images):
    """Looks at the square that is the bird, as much at how blue the image is, and at its height."""
    pixels = [np.asarray(image, float) for image in images]
    scores = [(each[12:24, 12:24].mean() - 100) / 100 + (each[..., 2] - each[..., 1]).mean() / 150 for each in pixels]
    return np.outer(np.add(scores, [(len(each) - 41.5) / 20 for each in pixels]), [-1, 2])


def on_files(paths):
    return half_fooled([Image.open(path).convert("RGB") for path in paths])


@pytest.fixture(scope="module")
def dataset(birds):
    return store.store("waterbirds", readers.read("waterbirds", str(birds)), silent)


def test_a_numpy_function_gets_groups_consistency_and_the_energy_score(dataset, birds, probes, tmp_path):
    seen, pairs = [], probes["data__pairs"]
    predictor = FunctionPredictor(
        Checked(lambda images: seen.extend(images) or half_fooled(images), 2, is_repeatable=True)
    )
    options = Options(["test"], pairs=str(pairs), ood=str(probes["data__ood"]), attention_distances=[1], slices="on")
    found = suite.Suite(dataset, options, predictor.lacks).evaluate(predictor, tmp_path).results

    rows = list(csv.DictReader((birds / "metadata.csv").read_text().splitlines()))
    test, labels = [row for row in rows if row["split"] == "2"], [int(row["y"]) for row in rows]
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
    assert found["skipped"] == dict.fromkeys(
        ("masked_attention", "rollout", "slices"), "a function gives only its scores"
    )
    assert [section.title for section in suite.analyses(found)] == ["Consistency", "Spurious OOD detection"]
    assert len(seen) == len(test) + 2 * len(rows) + len(scenes), "each image is shown once"


@pytest.mark.parametrize(
    "answer", [lambda n: np.zeros((n, 3)), lambda n: np.zeros((n, 2, 2)), lambda n: np.full((n, 2), np.nan)]
)
def test_a_function_that_returns_no_logits_is_refused(dataset, answer):
    with pytest.raises(InputError, match=r"finite logits of shape \(23, 2\) for test"):
        FunctionPredictor(Checked(lambda images: answer(len(images)), num_classes=2)).logits(dataset.images("test"))


def test_an_evaluator_is_one_file_and_one_line(birds, tmp_path):
    for name in ("vitspur", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "vitspur/evaluators/margin.py").write_text(MARGIN)
    table = tmp_path / "vitspur/evaluators/suite.py"
    text = table.read_text().replace("    names,\n", "    margin,\n    names,\n")
    table.write_text(text.replace("    slices.Slices,\n", "    slices.Slices,\n    margin.Margin,\n"))
    done = run_afresh(*train_flags(birds, "run"), cwd=tmp_path, prelude=QUICK)
    assert done.status == 0, done.stderr
    margin = results(tmp_path / "run")["margin"]["mean"]
    assert margin == pytest.approx(np.abs(np.diff(logits(tmp_path / "run"))).mean())
    assert (
        f"<h2>Mean margin</h2></summary>\n<p>The margin is {margin:.4f}.</p>"
        in (tmp_path / "run/report.html").read_text()
    )


def test_one_pass_over_each_set_serves_every_evaluator_and_the_refit(birds, probes, tmp_path, command, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    passes, batches = [], pipeline.eval_batches

    def counted(examples, **options):
        passes.append((len(examples), options["batch_size"]))
        return batches(examples, **options)

    monkeypatch.setattr(pipeline, "eval_batches", counted)
    settings = {"eval__analyses": ALL_ANALYSES, "eval__splits": "train,val,test", "refit__method": "ridge"}
    flags = train_flags(birds, tmp_path / "run", train__eval_every=12, eval__batch_size=7, **settings, **probes)
    assert command(*flags).status == 0
    # The three splits, the pairs' images, the 8 whose whole rollout is pictured, and the OOD scenes.
    assert passes == [(count, 7) for count in (13, 37, 23, 146, 8, 14)]
