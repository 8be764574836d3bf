"""`vitspur export` and `vitspur predict`."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import logits, predictions, refused, results, run, run_afresh, save_noise, snapshot, start, train_flags
from oracles import synthetic
from PIL import Image
from scipy.special import softmax

import vitspur
from vitspur.commands.cli import main
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.runs import export
from vitspur.weights import google, loading

SETTINGS = {
    "vit_test": {},
    "bit_test": {"model__weight_epsilon": 1e-10},
    "resnet50": {"train__steps": 2, "train__learning_rate": 0.001},
    "dinov2_s14": {"train__steps": 2, "train__learning_rate": 0.001, "data__image_size": 28},
}
FAMILIES = [pytest.param(name, marks=[pytest.mark.hub] if zoo.lookup(name).published else []) for name in SETTINGS]


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, birds, tmp_path_factory):
    """A run, and its export in every format that the model has. Read only."""
    name = request.param
    folder = tmp_path_factory.mktemp("trained")
    settings = {"model__name": name, "precision": "float32", "train__eval_every": 0} | SETTINGS[name]
    if name == "bit_test":  # Kernels as small as real ones get, where the epsilon matters.
        model, _ = loading.load(name, "random")
        model.params.update(jax.tree.map(lambda tensor: tensor / 1000 if tensor.ndim == 4 else tensor, model.params))
        google.write(model, folder / "start.npz")
        settings |= {"model__weights": folder / "start.npz", "train__learning_rate": 1e-8}
    assert main(train_flags(birds, folder / "run", **settings)) == 0
    (folder / "start.npz").unlink(missing_ok=True)
    formats = "transformers,jax,npz" if name.endswith("_test") else "transformers,jax"
    assert main(["export", f"--workdir={folder / 'run'}", f"--output={folder / 'model'}", f"--format={formats}"]) == 0
    return name, folder / "model", [birds / row["id"] for row in predictions(folder / "run")], logits(folder / "run")


@pytest.fixture
def exported(finished, tmp_path, command):
    assert command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}").status == 0
    return tmp_path / "model"


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_an_export_predicts_what_its_run_predicted(trained, command):
    _, model, paths, expected = trained
    printed = rows(command("predict", f"--model={model}", *paths))
    assert [row["path"] for row in printed] == list(map(str, paths))
    assert [row["prediction"] for row in printed] == [["landbird", "waterbird"][i] for i in expected.argmax(1)]
    np.testing.assert_allclose([float(row["probability"]) for row in printed], softmax(expected, 1).max(1), atol=1e-5)
    assert np.ptp(expected, axis=0).min() > 0.005, "else any model would pass"


def test_every_format_opens_here_to_the_same_logits(trained):
    name, model, paths, expected = trained
    for weights in (model, model / "transformers", *model.glob("*.npz")):
        loaded = vitspur.load(name, weights)
        np.testing.assert_allclose(loaded.logits(loaded.preprocess(paths)), expected, atol=1e-4, err_msg=str(weights))


@pytest.mark.slow
def test_transformers_loads_it_and_agrees(trained, transformers):
    import torch

    _, model, paths, expected = trained
    loader = transformers.AutoModelForImageClassification
    theirs, report = loader.from_pretrained(model / "transformers", output_loading_info=True)
    assert not any(report.values())
    assert theirs.config.id2label == {0: "landbird", 1: "waterbird"}
    processor = transformers.AutoImageProcessor.from_pretrained(model / "transformers", backend="pil")
    with torch.no_grad():
        computed = theirs(**processor([Image.open(path) for path in paths], return_tensors="pt")).logits
    np.testing.assert_allclose(computed, expected, rtol=0, atol=1e-4)


def test_the_jax_artifact_takes_any_batch_size(trained):
    _, model, paths, expected = trained
    program = jax.export.deserialize((model / "model.jax").read_bytes())
    pixels = vitspur.load(model).preprocess(paths)
    assert set(program.platforms) == {"cpu", "cuda", "tpu"}
    for count in (1, 5):
        np.testing.assert_allclose(program.call(pixels[:count]), expected[:count], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("vit_ti16", lambda: synthetic.google_vit(192, seed=1)),
        ("bit_m_r50x1", lambda: synthetic.google_bit((3, 4, 6, 3), 1, seed=3)),
    ],
)
def test_googles_npz_round_trips(tmp_path, name, make):
    np.savez(tmp_path / "in.npz", **(original := make()))
    assert google.write(loading.load(name, str(tmp_path / "in.npz"))[0], tmp_path / "out.npz") == []
    with np.load(tmp_path / "out.npz") as written:
        assert set(written.files) == set(original)
        for key, tensor in original.items():
            np.testing.assert_array_equal(written[key], tensor, strict=True)


@pytest.mark.slow
def test_export_says_what_other_code_must_know(finished, birds, tmp_path, command):
    vit = command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'vit'}", "--format=npz", "--format=JAX")
    assert "gelu erf where that has tanh" in vit.stdout
    assert f"JAX {jax.__version__}" in vit.stdout
    command(*train_flags(birds, tmp_path / "run", model__name="bit_test", precision="bfloat16", train__steps=1))
    bit = command("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'bit'}", "--format=transformers")
    assert "multiplied by 10 " in bit.stdout
    assert "The run computed in bfloat16" in bit.stdout


def test_it_is_the_selected_checkpoint_that_is_exported_and_the_run_is_only_read(birds, tmp_path, command):
    source = shutil.copytree(birds, tmp_path / "birds")
    command(*train_flags(source, tmp_path / "run", train__select="best_average", train__eval_every=1))
    shutil.rmtree(source)
    step = results(tmp_path / "run")["step"]
    before = snapshot(tmp_path / "run")
    assert step < 12
    printed = command("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'model'}")
    assert f"at step {step} (best_average)" in printed.stdout
    assert snapshot(tmp_path / "run") == before
    model = vitspur.load(tmp_path / "model")
    pixels = model.preprocess(birds / row["id"] for row in predictions(tmp_path / "run"))
    np.testing.assert_allclose(model.logits(pixels), logits(tmp_path / "run"), atol=1e-5)


def test_the_folder_describes_itself_and_opens_on_other_devices(exported, birds, command):
    assert {path.name for path in exported.iterdir()} == {"config.json", "model.safetensors"}
    stored = json.loads((exported / "config.json").read_text())
    assert (stored["format_version"], stored["model"], stored["image_size"]) == (1, "vit_test", 32)
    assert (stored["class_names"], stored["normalisation"]["std"]) == (["landbird", "waterbird"], [0.5] * 3)
    flags = "predict", f"--model={exported}", birds / "001.Bird"
    assert run(*flags, devices=3).stdout == command(*flags).stdout


def test_an_export_works_as_the_weights_of_another_run(exported, birds, tmp_path, command):
    settings = {"model__weights": exported, "train__learning_rate": 0, "train__steps": 1}
    assert command(*train_flags(birds, tmp_path / "next", **settings)).status == 0
    command("export", f"--workdir={tmp_path / 'next'}", f"--output={tmp_path / 'again'}")
    pixels = synthetic.pixels(32, seed=0)
    np.testing.assert_array_equal(*(vitspur.load(model).features(pixels) for model in (exported, tmp_path / "again")))
    assert vitspur.load(exported, image_size=64).logits(synthetic.pixels(64, seed=0)).shape == (2, 2)
    for other in ("bit_test", "vit_ti16"):
        refused(command(*train_flags(birds, tmp_path / "no", model__name=other, **settings)), "model.name")


def test_formats_can_be_added_but_nothing_else_is_overwritten(finished, exported, birds, tmp_path, command):
    (exported / "notes.txt").write_text("mine")
    for _ in range(2):
        assert (
            command("export", f"--workdir={finished[0]}", f"--output={exported}", "--format=transformers").status == 0
        )
    assert {path.name for path in exported.iterdir()} == {
        "config.json",
        "model.safetensors",
        "notes.txt",
        "transformers",
    }

    command(*train_flags(birds, tmp_path / "other", seed=1))
    before = snapshot(tmp_path)
    for output in (exported, tmp_path / "other", exported / "notes.txt"):
        refused(command("export", f"--workdir={tmp_path / 'other'}", f"--output={output}"), str(output))
    assert snapshot(tmp_path) == before


def test_an_export_named_like_a_model_is_not_taken_for_the_published_one(
    finished, birds, tmp_path, command, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "--model=./bit_test" in command("export", f"--workdir={finished[0]}", "--output=bit_test").stdout
    refused(command("predict", "--model=bit_test", birds / "001.Bird/1.jpg"), "Write ./bit_test")
    assert (
        vitspur.load("./bit_test").class_names
        == vitspur.load(Path("bit_test")).class_names
        == ("landbird", "waterbird")
    )


def test_a_head_that_is_still_zeros_predicts_as_in_its_run(birds, tmp_path, command):
    command(*train_flags(birds, tmp_path / "run", train__learning_rate=0, model__head_init="zeros", train__steps=1))
    command("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'model'}")
    assert vitspur.load(tmp_path / "model").predict(birds / "001.Bird/1.jpg") == [("landbird", 0.5)]


def test_a_failed_export_leaves_nothing(finished, tmp_path, command, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(export.FORMATS, "jax", ("model.jax", full))
    assert command("export", f"--workdir={finished[0]}", f"--output={tmp_path / 'model'}", "--format=jax").status == 1
    assert not (tmp_path / "model").exists()


def test_what_cannot_be_exported(finished, tmp_path, command):
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    output = f"--output={tmp_path / 'model'}"
    refused(command("export", f"--workdir={tmp_path / 'none'}", output), "holds no run")
    refused(command("export", f"--workdir={workdir}", output, "--format=onnx"), "npz, transformers, jax")
    assert len(rows(command("predict", f"--model={workdir}", workdir / "figures/groups.png"))) == 1
    shutil.rmtree(workdir / "checkpoints/12")
    refused(command("export", f"--workdir={workdir}", output), "checkpoints/12")
    config = json.loads((workdir / "config.json").read_text().replace("vit_test", "resnet50"))
    (workdir / "config.json").write_text(json.dumps(config))
    refused(command("export", f"--workdir={workdir}", output), "does not describe its model, resnet50")
    config["provenance"]["network"] = {"num_classes": 2}
    (workdir / "config.json").write_text(json.dumps(config))
    refused(command("export", f"--workdir={workdir}", output, "--format=npz"), "only ViT, DeiT or BiT")
    (workdir / "results.json").unlink()
    refused(command("export", f"--workdir={workdir}", output), "not finished")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "newer vitspur"),
        ({"class_names": ["one"]}, "must list 2 class_names"),
        ({"image_size": 48}, "wrong shape"),
        ({"image_size": 40}, "do not divide"),
        ({"image_size": "32"}, "image_size cannot be '32'"),
        ({"arithmetic": {"gelu": "relu", "norm_epsilon": 1e-6}}, "gelu cannot be 'relu'"),
        ({"normalisation": {"mean": [0, 0, 0], "std": [1, 0, 1]}}, "cannot normalise"),
        ({"normalisation": None}, "is damaged"),
    ],
)
def test_an_edited_export_is_checked(exported, change, message):
    (exported / "config.json").write_text(json.dumps(json.loads((exported / "config.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        vitspur.load(exported)


def test_an_export_that_lost_a_tensor(exported):
    tensors = safetensors.numpy.load_file(exported / "model.safetensors")
    del tensors["cls"]
    safetensors.numpy.save_file(tensors, exported / "model.safetensors")
    with pytest.raises(InputError, match="missing: cls"):
        vitspur.load(exported)


def test_predict_walks_folders_and_keeps_text_as_text(exported, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ['=cmd/a, "b".JPG', "=cmd/deeper/é.png", "=cmd/z.webp", "lone.bmp"]
    for seed, name in enumerate([*names, "=cmd/.hidden.jpg", "=cmd/__MACOSX/a.jpg"]):
        save_noise(tmp_path / name, seed)
    (tmp_path / "=cmd/labels.txt").touch()
    result = command("predict", f"--model={exported}", "=cmd", "lone.bmp")
    assert result.stdout.startswith("path,prediction,probability\n")
    assert [row["path"] for row in rows(result)] == [*(f"'{name}" for name in names[:3]), "lone.bmp"]
    assert "1 in all: =cmd/labels.txt" in result.stderr


def test_predict_goes_on_past_a_bad_image_and_then_fails(exported, tmp_path, command):
    for number in range(40):
        save_noise(tmp_path / f"in/{number:02d}.jpg", number)
    (tmp_path / "in/17.jpg").write_text("not an image")
    result = command("predict", f"--model={exported}", tmp_path / "in")
    refused(result, "17.jpg", "1 of 40 images")
    assert len(rows(result)) == 39
    refused(command("predict", f"--model={exported}", tmp_path / "in", "absent"), "no such image or folder: absent")
    refused(command("predict", f"--model={exported}", exported), "no images in")
    refused(command("predict", f"--model={tmp_path / 'absent'}", tmp_path / "in"), "no file or folder")


def test_predict_prints_before_it_has_read_everything(exported, tmp_path):
    image = save_noise(tmp_path / "in/a.png", 0)
    for number in range(200):
        shutil.copy(image, tmp_path / f"in/b{number}.png")
    os.mkfifo(last := tmp_path / "in/z.png")  # Reading it waits until this test writes.
    with start("predict", f"--model={exported}", tmp_path / "in") as process:
        try:
            assert process.stdout.readline() == "path,prediction,probability\n"
            assert "a.png" in process.stdout.readline()
            last.write_bytes(image.read_bytes())
            assert len(process.stdout.readlines()) == 201
        finally:
            process.kill()


def test_predict_prints_a_name_that_is_not_utf8_as_it_is(exported, tmp_path):
    save_noise(tmp_path / "in/caf\udce9.png", 0)
    result = run_afresh(
        "predict", f"--model={exported}", tmp_path / "in", text=False, env={"PYTHONIOENCODING": "utf-8"}
    )
    assert b"/in/caf\xe9.png," in result.stdout


def test_predict_into_a_closed_pipe_is_quiet(exported, birds):
    command = [sys.executable, "-m", "vitspur", "predict", f"--model={exported}", birds / "001.Bird"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
