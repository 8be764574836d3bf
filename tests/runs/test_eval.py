"""The analyses through `train` and `eval`, against the exported model run image by image."""

import csv
import itertools
import json
import logging
import shutil
import signal
import tracemalloc

import jax
import numpy as np
import pytest
from helpers import (
    ALL_ANALYSES,
    config_flags,
    curves,
    logits,
    predictions,
    prepare_flags,
    printed_counts,
    refused,
    results,
    run,
    snapshot,
    train_flags,
)
from PIL import Image
from scipy.special import logsumexp, softmax
from sklearn.metrics import log_loss, roc_auc_score

import vitspur
from vitspur.commands import config_flags as flags_module
from vitspur.data import preparation as data
from vitspur.progress import silent
from vitspur.results import arrays
from vitspur.runs.export import export

# On this grid of 4 x 4, distance 3 hides nothing.
SETTINGS = {"data__image_size": 64, "train__learning_rate": 0.3, "eval__attention_distances": ""}
ANALYSED = {"eval__analyses": ALL_ANALYSES, "eval__attention_distances": "3,0,1", "eval__splits": "train,val,test"}
KEYS = ("splits", "consistency", "masked_attention", "rollout", "ood", "analyses", "skipped", "finding")


@pytest.fixture(scope="module")
def analysed(birds, probes, tmp_path_factory):
    """A run with everything, what it printed, and its model. Read only."""
    folder = tmp_path_factory.mktemp("analysed")
    printed = run(*train_flags(birds, folder / "run", **SETTINGS | ANALYSED, **probes), draws=True)
    assert printed.status == 0, printed.stderr
    export(folder / "run", folder / "model")
    return folder / "run", printed, vitspur.load(folder / "model")


@pytest.fixture
def plain(birds, tmp_path, command):
    assert command(*train_flags(birds, tmp_path / "run", **SETTINGS)).status == 0
    return tmp_path / "run"


def evaluate(workdir, **settings):
    return "eval", f"--workdir={workdir}", *config_flags(settings)


def pair_marks(model, pairs, **options):
    """Whether each bird is right on land and on water, and whether it is a test bird."""
    rows = list(csv.DictReader((pairs / "metadata.csv").read_text().splitlines()))
    pixels = (
        model.preprocess(pairs / f"{place}_bg/images" / row["img_filename"] for row in rows)
        for place in ("land", "water")
    )
    land, water = (model.logits(each, **options).argmax(axis=1) == [int(row["y"]) for row in rows] for each in pixels)
    return land, water, np.array([row["split"] == "2" for row in rows])


def test_consistency(analysed, probes):
    workdir, printed, model = analysed
    land, water, test = pair_marks(model, probes["data__pairs"])
    found = results(workdir)["consistency"]
    assert 0 < found["joint"] < found["conditional"] < 1, "the example should tell the definitions apart"
    for part, chosen in ((found, slice(None)), (found["test_only"], test)):
        first = land[chosen]
        second = water[chosen]
        expected = {"pairs": len(first), "joint": np.mean(first & second), "agreement": np.mean(first == second)}
        assert part.items() >= (expected | {"conditional": second[first].mean()}).items()
    assert f"{found['joint']:.1%}" in printed.stdout


def test_masked_attention(analysed, birds, probes):
    workdir, _, model = analysed
    found = results(workdir)
    rows = predictions(workdir)
    assert list(found["masked_attention"]) == ["0", "1", "3"]
    pixels = model.preprocess(birds / row["id"] for row in rows)
    labels = [row["label"] for row in rows]
    for distance in (0, 1):
        expected = model.logits(pixels, attention_distance=distance)
        result = found["masked_attention"][str(distance)]
        np.testing.assert_allclose(
            np.load(workdir / f"analyses/test_distance_{distance}.npz")["logits"], expected, atol=1e-4
        )
        assert np.abs(expected - logits(workdir)).max() > 1e-3
        assert result["average"] == np.mean(np.array(model.class_names)[expected.argmax(axis=1)] == labels)
        land, water, _ = pair_marks(model, probes["data__pairs"], attention_distance=distance)
        assert result["consistency"] == np.mean(land & water)


def test_a_distance_that_hides_nothing_changes_nothing(analysed):
    workdir, _, _ = analysed
    found = results(workdir)
    np.testing.assert_allclose(np.load(workdir / "analyses/test_distance_3.npz")["logits"], logits(workdir), atol=1e-6)
    unmasked = found["splits"]["test"] | {"consistency": found["consistency"]["joint"]}
    masked = found["masked_attention"]["3"]
    assert masked == {key: unmasked[key] for key in masked} and "groups" in masked


def test_a_sweep_compiles_once(plain, command, caplog, request):
    settings = {"eval__analyses": "masked_attention", "eval__attention_distances": "0,1,2,3,9"}
    jax.config.update("jax_log_compiles", True)  # For all threads, unlike the context manager.
    request.addfinalizer(lambda: jax.config.update("jax_log_compiles", False))
    with caplog.at_level(logging.WARNING, "jax"):
        assert command(*evaluate(plain, **settings)).status == 0
    assert len(results(plain)["masked_attention"]) == 5
    assert sum(line.startswith("Compiling jit(eval_step)") for line in caplog.messages) == 1


def test_rollout(analysed, birds, probes):
    workdir, _, model = analysed
    rows = predictions(workdir)
    flows = model.rollout(model.preprocess(birds / row["id"] for row in rows))
    np.testing.assert_allclose(
        np.load(workdir / "analyses/rollout_maps.npy"), flows[:, 0, 1:].reshape(-1, 4, 4), atol=1e-5
    )
    pictured = np.load(workdir / "analyses/rollout.npz")
    ids = [row["id"] for row in rows]
    np.testing.assert_allclose(pictured["rollout"], flows[[ids.index(name) for name in pictured["ids"]]], atol=1e-5)

    shares = []
    for row, flow in zip(rows, flows, strict=True):
        if (row["label"], row["attribute"]) == ("waterbird", "land"):
            mask = np.asarray(Image.open((probes["data__masks"] / row["id"]).with_suffix(".png"))) / 255
            # Each pixel four times over, so that the grid divides the mask exactly.
            coverage = np.kron(mask, np.ones((4, 4))).reshape(4, len(mask), 4, -1).mean(axis=(1, 3)).ravel()
            shares.append([flow[0, 1:] @ coverage / flow[0, 1:].sum(), mask.mean()])
    found = results(workdir)["rollout"]["object"]["groups"]["waterbird/land"]
    assert (found["count"], found["attention"], found["area"]) == pytest.approx((5, *np.mean(shares, axis=0)), abs=2e-3)


def test_the_maps_are_written_as_they_come(tmp_path):
    tracemalloc.start()
    arrays.write_in_parts(tmp_path / "maps.npy", (20_000, 24, 24), (np.full((100, 24, 24), i) for i in range(200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "maps.npy").stat().st_size / 10
    np.testing.assert_array_equal(np.load(tmp_path / "maps.npy")[:, 3, 5], np.arange(20_000) // 100)


def test_ood(analysed, birds, probes):
    workdir, printed, model = analysed
    test, train = ([birds / row["id"] for row in predictions(workdir, split)] for split in ("test", "train"))
    scenes = sorted(probes["data__ood"].rglob("*.jpg"))
    pixels = model.preprocess(test + scenes)
    truth = [1] * len(test) + [0] * len(scenes)
    features, bank = (
        f / np.linalg.norm(f, axis=1)[:, None] for f in map(model.features, (pixels, model.preprocess(train)))
    )
    scores = {
        "energy": logsumexp(model.logits(pixels).astype(float), axis=1),
        "max_softmax": softmax(model.logits(pixels).astype(float), axis=1).max(axis=1),
        "feature_distance": -np.linalg.norm(features[:, None] - bank, axis=2).min(axis=1),
    }
    for name, found in results(workdir)["ood"].items():
        assert found["auroc"] == pytest.approx(roc_auc_score(truth, scores[name]), abs=0.01)
        assert found["fpr95"] == np.mean(scores[name][len(test) :] >= np.sort(scores[name][: len(test)])[1])
    assert "test images, which are the positive class" in printed.stdout


def test_training_accuracy_is_without_crops_or_dropout(analysed, birds):
    workdir, _, model = analysed
    pixels = model.preprocess(birds / row["id"] for row in predictions(workdir, "train"))
    np.testing.assert_allclose(logits(workdir, "train"), model.logits(pixels), atol=1e-4)


def test_figures_are_files_and_in_tensorboard(analysed):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    workdir, _, _ = analysed
    names = {"groups", "curves", "mistakes", "flipped_pairs", "masked_attention", "attention", "ood"}
    assert {path.name for path in (workdir / "figures").iterdir()} == {
        f"{n}.{k}" for n in names for k in ("png", "pdf")
    }
    assert not any(b"/Type3" in path.read_bytes() for path in workdir.glob("figures/*.pdf"))
    events = EventAccumulator(str(workdir / "tensorboard")).Reload()
    assert set(events.Tags()["images"]) == {f"figures/{name}" for name in names}
    assert events.Images("figures/ood")[0].encoded_image_string == (workdir / "figures/ood.png").read_bytes()
    assert curves(workdir)["ood/energy/auroc"] == [(12, pytest.approx(results(workdir)["ood"]["energy"]["auroc"]))]


def test_eval_adds_bit_by_bit_what_train_would_have(plain, analysed, birds, probes, command, monkeypatch):
    untouched = [
        plain / "config.json",
        *plain.glob("predictions/*"),
        *filter(lambda p: p.is_file(), plain.glob("checkpoints/**/*")),
    ]
    before = [path.stat().st_mtime_ns for path in untouched]
    monkeypatch.chdir(probes["data__pairs"].parent)
    first = {"eval__analyses": ALL_ANALYSES, "eval__attention_distances": "1,3", "data__pairs": "waterbird_bg"}
    assert "Spurious OOD detection: skipped, as there are no OOD images" in command(*evaluate(plain, **first)).stdout
    passes = {path: path.stat().st_mtime_ns for path in plain.glob("analyses/*.np?")}

    monkeypatch.chdir(plain)
    second = {"eval__attention_distances": "0", "eval__splits": "train", **probes}
    del second["data__pairs"]
    assert command(*evaluate(".", **second)).status == 0
    assert {key: results(plain)[key] for key in KEYS} == {key: results(analysed[0])[key] for key in KEYS}
    assert [path.stat().st_mtime_ns for path in untouched] == before
    assert len(passes) == 7 and passes == {path: path.stat().st_mtime_ns for path in passes}
    assert [step for step, _ in curves(plain)["train_set/average"]] == [12]
    assert len(curves(plain)["train/loss"]) == 12
    assert "OOD detection" in command(*train_flags(birds, plain, **SETTINGS)).stdout


def test_other_pairs_or_another_metric_leave_nothing_stale(analysed, probes, tmp_path, command):
    workdir = shutil.copytree(analysed[0], tmp_path / "run")
    fewer = shutil.copytree(probes["data__pairs"], tmp_path / "fewer")
    lines = (fewer / "metadata.csv").read_text().splitlines()
    (fewer / "metadata.csv").write_text("\n".join(lines[:12]))
    (workdir / "analyses/ood.npz").write_bytes(b"PK\x03\x04 cut")
    (workdir / "analyses/rollout_maps.npy").write_bytes(b"")
    (workdir / "predictions/test.csv").unlink()
    assert command(*evaluate(workdir, data__pairs=fewer, eval__attention_metric="euclidean")).status == 0

    found = results(workdir)
    model = analysed[2]
    land, water, _ = pair_marks(model, fewer, attention_distance=1, attention_metric="euclidean")
    assert (found["consistency"]["pairs"], found["masked_attention"]["1"]["consistency"]) == (11, np.mean(land & water))
    old, new = (np.load(folder / "analyses/test_distance_1.npz")["logits"] for folder in (analysed[0], workdir))
    assert np.abs(old - new).max() > 1e-3
    assert all(found[key] == results(analysed[0])[key] for key in ("ood", "rollout", "splits"))
    assert predictions(workdir) == predictions(analysed[0])


def test_predictions_that_were_edited_are_computed_again(analysed, tmp_path, command):
    workdir = shutil.copytree(analysed[0], tmp_path / "run")
    header, *rows = (line.split(",") for line in (workdir / "predictions/test.csv").read_text().splitlines())
    swapped = [header, *([*row[:4], row[5], row[4]] for row in rows)]
    (workdir / "predictions/test.csv").write_text("\n".join(map(",".join, swapped)))
    assert command(*evaluate(workdir)).status == 0
    assert predictions(workdir) == predictions(analysed[0]) and results(workdir) == results(analysed[0])


def test_four_devices_find_the_same(analysed, tmp_path):
    workdir = shutil.copytree(analysed[0], tmp_path / "run", ignore=shutil.ignore_patterns("*.npz", "*.npy"))
    assert run(*evaluate(workdir, train__micro_batch_size=2), devices=4).status == 0
    assert all(results(workdir)[key] == results(analysed[0])[key] for key in ("consistency", "masked_attention"))
    for name, key in (("ood", "ood_energy"), ("ood", "test_feature_distance"), ("rollout", "rollout")):
        four, one = (np.load(folder / f"analyses/{name}.npz")[key] for folder in (workdir, analysed[0]))
        np.testing.assert_allclose(four, one, atol=1e-3)


def test_what_does_not_apply_is_skipped_with_a_reason(birds, probes, tmp_path, command):
    settings = {"model__name": "bit_test", "data__ood": probes["data__ood"]}
    printed = command(*train_flags(birds, tmp_path, **ANALYSED, **settings))
    found = results(tmp_path)
    assert [name for name in ALL_ANALYSES.split(",") if found[name] is not None] == ["ood"]
    for reason in ("bit_test is a convolutional network, and has no attention", "there are no pairs: set data.pairs"):
        assert reason in printed.stdout and reason in (tmp_path / "report.html").read_text()


def test_a_run_that_keeps_off_the_test_split_is_not_analysed_on_it(tmp_path, command):
    settings = ANALYSED | {"data__name": "digits", "eval__splits": "val", "train__eval_every": 0}
    assert command(*train_flags("", tmp_path, **settings)).status == 0
    assert set(results(tmp_path)["skipped"].values()) == {"it uses the test split, which is not in eval.splits"}


def test_eval_refuses_and_changes_nothing(analysed, birds, probes, tmp_path, command):
    workdir = shutil.copytree(analysed[0], tmp_path / "run")
    other = shutil.copytree(birds, tmp_path / "birds")
    shutil.copy(other / "001.Bird/1.jpg", other / "001.Bird/2.jpg")
    before = snapshot(workdir)
    for settings, message in [
        ({"train__steps": 5}, "train.steps was 12 in training"),
        ({"eval__attention_distance": 2}, "Did you mean eval.attention_distances?"),
        ({"eval__attention_distances": "2.5"}, "must be a whole number"),
        ({"eval__attention_distances": "-1"}, "must be from 0 to"),
        ({"eval__analyses": "rolout"}, "Did you mean rollout?"),
        ({"data__source": other}, "not those that the run had"),
        ({"data__pairs": tmp_path / "gone"}, "data.pairs:"),
    ]:
        refused(command(*evaluate(workdir, **settings)), message)
    changed = train_flags(birds, workdir, **SETTINGS | ANALYSED, **probes | {"data__ood": probes["data__ood"] / "land"})
    refused(command(*changed), "data.ood: not the files", "`vitspur eval` takes these keys")
    assert snapshot(workdir) == before
    refused(command(*evaluate(tmp_path / "nowhere")), "holds no run")
    assert not (tmp_path / "nowhere").exists()


def test_a_signal_during_the_analyses_loses_nothing(analysed, birds, probes, tmp_path, command, monkeypatch):
    flags = train_flags(birds, tmp_path, **SETTINGS | ANALYSED, **probes)
    write = arrays.files.replacing
    with monkeypatch.context() as patch:
        patch.setattr(
            arrays.files,
            "replacing",
            lambda path: (path.name == "pairs.npz" and signal.raise_signal(15)) or write(path),
        )
        assert command(*flags).status == 143
    assert not (tmp_path / "results.json").exists()
    assert command(*flags).status == 0
    assert {key: results(tmp_path)[key] for key in KEYS} == {key: results(analysed[0])[key] for key in KEYS}


def test_dropping_the_minority_is_nested_and_reads_the_right_images(birds, tmp_path, command):
    def dataset(share, seed=0):
        settings = {"data.name": "digits", "data.drop_minority": str(share), "seed": str(seed)}
        return data.prepare(flags_module.load("vit_s16_waterbirds", settings), silent)

    kept = [{record.id for record in dataset(share).records("train")} for share in (0, 0.2, 0.6, 0.9, 1)]
    assert [len(ids) for ids in kept] == [866, 862, 853, 846, 844]  # of a group of 22
    assert all(fewer < more for more, fewer in itertools.pairwise(kept))
    thinned = dataset(0.9)
    assert thinned.source.group_counts("train").tolist() == [[410, 2], [22, 412]]
    examples = thinned.examples("train")
    assert [examples[row]["id"].decode() for row in range(len(examples))] == [r.id for r in thinned.records("train")]
    assert len({dataset(0).fingerprint, thinned.fingerprint, dataset(0.9, seed=1).fingerprint}) == 3
    assert printed_counts(command(*prepare_flags(birds, data__drop_minority=0.5)))["waterbird/land"] == (1, 3, 5)


def test_epoch_curves_change_nothing_and_survive_a_resume(finished, birds, tmp_path, command):
    flags = train_flags(birds, tmp_path, train__epoch_curves=True, eval__splits="train,test")
    assert command(*flags).status == 0
    np.testing.assert_array_equal(logits(tmp_path), logits(finished[0]))
    measured = results(tmp_path)["epochs"]
    assert [(epoch["epoch"], epoch["step"]) for epoch in measured] == [(1, 4), (2, 8), (3, 12)]  # 37 images by tens
    for split in ("train", "test"):
        rows = predictions(tmp_path, split)
        labels = np.array([row["label"] == "waterbird" for row in rows])
        rare = labels != [row["attribute"] == "water" for row in rows]
        expected = log_loss(labels[rare], softmax(logits(tmp_path, split)[rare].astype(float), axis=1))
        assert measured[-1][split]["minority_loss"] == pytest.approx(expected)
        assert measured[-1][split]["accuracy"] == results(tmp_path)["splits"][split]["average"]

    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints/12")
    assert command(*flags).status == 0
    assert (results(tmp_path)["resumed_from"], results(tmp_path)["epochs"]) == (8, measured)
    assert json.loads((tmp_path / "analyses/settings.json").read_text())["format_version"] == 2
