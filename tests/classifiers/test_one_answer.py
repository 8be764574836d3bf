"""A model and an image give one answer, in every command and export, whatever else is in the batch."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import logits, predictions, refused, results, save_pixels
from scipy.special import softmax

import vitspur
from vitspur.errors import InputError

BRIGHTNESS = "np.array([[0, np.mean(image) / 64] for image in images]) - [0, 2]"


def predicted(command, *flags):
    printed = command("predict", *flags)
    assert printed.status == 0, printed.stderr
    return {row["path"]: float(row["probability"]) for row in csv.DictReader(printed.stdout.splitlines())}


def deep(path, level, seed=0):
    return save_pixels(Path(path), np.random.default_rng(seed).normal(level, 10, (32, 32)).astype(np.uint16))


def dicom(path, level, bits, signed=False, seed=0):
    pydicom = pytest.importorskip("pydicom")
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    file.Modality = "CR"
    values = np.random.default_rng(seed).normal(level, 2, (32, 32)).astype(np.int16 if signed else np.uint16)
    file.set_pixel_data(values, "MONOCHROME2", bits_stored=bits)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def test_a_depth_that_nothing_states_is_asked_for(command, audit):
    model = pets.model(BRIGHTNESS, ["dark", "light"])
    deep("scans/dark/0.png", 300), deep("scans/light/1.png", 60_000)
    for inputs in (["scans/dark"], ["scans"]):
        refused(command("predict", model, *inputs), "dark/0.png", "--bit-depth")
    refused(audit("--data=scans", model, "--quick")[0], "dark/0.png", "--bit-depth")
    with pytest.raises(InputError, match="bit_depth"):
        vitspur.load("vit_test", "random").predict("scans/dark/0.png")

    audit("--data=scans", model, "--quick", "--bit-depth=10")
    alone = predicted(command, model, "--bit-depth=10", "scans/dark")["scans/dark/0.png"]
    assert alone == pytest.approx(softmax(logits(Path("audit"))[0]).max())
    assert logits(Path("audit"))[0, 1] == pytest.approx(300 / 4 / 64 - 2, abs=0.02)


@pytest.mark.parametrize(("bits", "signed", "white"), [(10, False, 1024), (14, False, 16_384), (12, True, 2048)])
def test_dicom_has_the_depth_that_it_states(command, audit, bits, signed, white):
    model = pets.model(BRIGHTNESS, ["dark", "light"])
    dicom("scans/dark/0.dcm", white / 8, bits, signed), dicom("scans/light/1.dcm", 6000, 13)
    audit("--data=scans", model, "--quick")
    expected = np.array([1 / 8, 6000 / 8192]) * 256 / 64 - 2
    np.testing.assert_allclose(logits(Path("audit"))[:, 1], expected, atol=0.02)
    alone = predicted(command, model, "scans/dark")["scans/dark/0.dcm"]
    assert alone == pytest.approx(softmax(logits(Path("audit"))[0]).max())


def test_every_export_of_a_run_keeps_its_depth(command, here):
    for number in range(20):
        deep(f"scans/{('dark', 'light')[number % 2]}/{number}.png", (200, 900)[number % 2], number)
    assert command(*pets.TRAIN, "--config.data.source=scans", "--workdir=run").status == 0
    assert command("export", "--workdir=run", "--output=out", "--format=transformers,npz").status == 0
    image = "scans/dark/0.png"
    answers = [predicted(command, f"--model={one}", image)[image] for one in ("run", "out", "out/transformers")]
    loaded = [vitspur.load("out"), *(vitspur.load("vit_test", one) for one in ("out/transformers", "out/model.npz"))]
    answers += [model.predict(image)[0].probability for model in loaded]
    np.testing.assert_allclose(answers, answers[0], atol=1e-5)


def test_a_repaired_run_means_its_repaired_head(command, audit):
    data = pets.table(40, attribute=lambda n: n // 2 % 2)
    assert (
        command(*pets.TRAIN, f"--config.data.source={data}", "--workdir=run", "--config.refit.method=ridge").status == 0
    )
    command("export", "--workdir=run", "--output=repaired")
    command("export", "--workdir=run", "--output=plain", "--trained-head")
    repaired, plain = (predicted(command, f"--model={name}", "images") for name in ("repaired", "plain"))
    assert repaired != pytest.approx(plain, abs=1e-3)
    assert predicted(command, "--model=run", "images") == repaired
    assert predicted(command, "--model=run", "--head=trained", "images") == plain
    refused(command("predict", "--model=plain", "--head=trained", "images"), "no run")

    # It drew its own test split from this table, and was trained on the rest.
    printed, _ = audit(f"--data={data}", "--model=run", "--quick")
    assert "refitted head, ridge" in printed.stdout and "left out" in printed.stderr
    audited = [row["id"] for row in predictions(Path("audit"))]
    assert audited == [row["id"] for row in predictions(Path("run"))]
    np.testing.assert_allclose(softmax(logits(Path("audit")), 1).max(1), [repaired[one] for one in audited], atol=1e-5)
    audit(f"--data={data}", "--model=run", "--quick", "--split-column=none")
    assert results(Path("audit"))["splits"]["test"]["count"] == 40


@pytest.fixture
def net(command, here):
    """A transformers folder, and a wide picture."""
    assert command(*pets.TRAIN, f"--config.data.source={pets.folders(count=10)}", "--workdir=run").status == 0
    command("export", "--workdir=run", "--output=out", "--format=transformers")
    save_pixels(Path("wide.png"), np.hstack([pets.pixels(pets.COLOURS[one], 0) for one in ("cat", "dog", "cat")]))
    return shutil.copytree("out/transformers", here / "net")


def test_load_follows_the_models_own_crop(command, net):
    cropping = {"image_processor_type": "DeiTImageProcessor", "size": 64, "crop_size": 32, "resample": 3}
    (net / "processor_config.json").write_text(json.dumps({"image_processor": cropping}))
    own, squashed = (vitspur.load("vit_test", net, **more) for more in ({}, {"preprocessing": "squash"}))
    expected = predicted(command, f"--model={net}", "wide.png")["wide.png"]
    assert own.predict("wide.png")[0].probability == pytest.approx(expected, abs=1e-5)
    assert squashed.predict("wide.png")[0].probability != pytest.approx(expected, abs=1e-3)
    larger = vitspur.load("vit_test", net, image_size=64).preprocess(["wide.png"])
    assert larger.mean() == pytest.approx(own.preprocess(["wide.png"]).mean(), abs=0.01) and larger.shape[1] == 64


@pytest.mark.parametrize(
    "setting",
    [
        {"size": {"max_height": 32, "max_width": 96}, "do_center_crop": True, "crop_size": 32},
        {"size": {"height": 24, "width": 24}, "do_pad": True, "pad_size": {"height": 32, "width": 32}},
        {"image_processor_type": "EfficientNetImageProcessor", "include_top": True, "rescale_offset": True},
    ],
)
def test_a_rare_setting_is_left_to_the_library(command, net, transformers, setting):
    from PIL import Image

    path = net / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    inputs = transformers.AutoImageProcessor.from_pretrained(net)(Image.open("wide.png"), return_tensors="pt")
    expected = transformers.AutoModelForImageClassification.from_pretrained(net)(**inputs).logits.softmax(1).max()
    assert predicted(command, f"--model={net}", "wide.png")["wide.png"] == pytest.approx(expected.item(), abs=1e-5)
    with pytest.raises(InputError, match="squash"):
        vitspur.load("vit_test", net)


def test_timm_builds_a_model_as_it_does_when_pretrained(command, here):
    timm = pytest.importorskip("timm")
    torch = pytest.importorskip("torch")
    from PIL import Image

    torch.manual_seed(0)
    model = timm.create_model("fbnetc_100", num_classes=2)
    for name, buffer in model.named_buffers():
        if name == "bn1.running_var":
            buffer.fill_(1e-3)  # So small that its epsilon matters.
    model.classifier.weight.data /= model.eval()(torch.ones(1, 3, 224, 224)).abs().max().item()
    timm.models._hub.save_for_hf(model, "net", safe_serialization=True)
    reference = timm.create_model("local-dir:net", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=reference))
    pixels = transform(Image.open(save_pixels(Path("cat.png"), pets.pixels(pets.COLOURS["cat"], 0))))[None]
    expected = reference(pixels).softmax(1).max().item()
    assert model.eval()(pixels).softmax(1).max().item() != pytest.approx(expected, abs=1e-5)
    assert predicted(command, "--model=net", "cat.png")["cat.png"] == pytest.approx(expected, abs=1e-6)
