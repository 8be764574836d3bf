"""Models of transformers, timm and ONNX give what their own libraries give."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
from helpers import logits, predictions, refused, results, save_pixels
from PIL import Image
from scipy.special import softmax

from vitspur.classifiers import preprocessing

NAMES = {0: "dog", 1: "cat"}  # not in the data's order
SIZES = [(40, 67), (59, 41), (48, 48), (20, 90), (71, 33), (45, 52)]
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "initializer_range": 0.3}
CONVNET = {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 1]}
CROPPING = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    for number, size in enumerate(SIZES):
        smooth = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        save_pixels(folder / ("cat", "dog")[number // 3] / f"{number}.png", np.asarray(smooth))
    return folder


def pictures(folder):
    return [Image.open(path) for path in sorted(folder.rglob("*.png"))]


@pytest.fixture
def audit(photos, tmp_path, command):
    def call(model, *flags):
        return command(
            "audit", f"--data={photos}", f"--model={model}", f"--workdir={tmp_path / 'audit'}", "--quick", *flags
        )

    return call


def saved(transformers, folder, family, settings, processor, options):
    """Returns the function that the library itself computes."""
    import torch

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(id2label=NAMES, **settings)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    steps = getattr(transformers, f"{processor}ImageProcessorPil")(**options)
    model.save_pretrained(folder)
    steps.save_pretrained(folder)
    return lambda images: model(**steps(images, return_tensors="pt")).logits.detach().numpy()


@pytest.mark.parametrize(
    ("family", "settings", "processor", "options", "runs"),
    [
        ("ViT", VIT | {"image_size": 32, "intermediate_size": 24}, "DeiT", CROPPING | {"size": 41}, "in JAX"),
        ("Dinov2", VIT | {"image_size": 48}, "Bit", CROPPING, "in JAX"),
        ("ResNet", CONVNET, "ConvNext", {"size": {"shortest_edge": 32}}, "in JAX"),
        ("Bit", CONVNET | {"num_groups": 2}, "Bit", CROPPING, "in JAX"),
        ("ResNet", CONVNET | {"layer_type": "basic"}, "ViT", {"size": 32}, "by transformers"),
        ("ConvNext", {"num_stages": 1, "hidden_sizes": [8], "depths": [1]}, "ViT", {"size": 32}, "in JAX"),
        ("Dinov2WithRegisters", VIT | {"image_size": 48}, "Bit", CROPPING, "in JAX"),
        (
            "ConvNextV2",
            {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
            "ViT",
            {"size": 32},
            "by transformers",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_transformers_folder(
    transformers, audit, photos, tmp_path, monkeypatch, family, settings, processor, options, runs
):
    expected = saved(transformers, tmp_path / "net", family, settings, processor, options)(pictures(photos))
    if runs == "in JAX":
        monkeypatch.setitem(sys.modules, "transformers", None)
    done = audit(tmp_path / "net")
    assert done.status == 0 and f"Model: net, run {runs}" in done.stdout, done.stderr
    # With torchvision at hand, transformers resizes with that, and a pixel can differ by a level.
    tolerance = (1e-4 if runs == "in JAX" else 0.02) * np.abs(expected).max()
    np.testing.assert_allclose(logits(tmp_path / "audit"), expected[:, ::-1], atol=tolerance)


@pytest.mark.parametrize("kind", ["ViT", "Siglip", "DeiT", "ConvNext", "Bit", "CLIP", "MobileNetV1", "MobileNetV2"])
@pytest.mark.parametrize("written", [{}, {"size": 30, "resample": 0}, {"size": 400, "do_rescale": False}])
def test_preprocessing_is_that_of_each_known_processor(transformers, photos, tmp_path, kind, written):
    (tmp_path / preprocessing.FILE).write_text(json.dumps(written | {"image_processor_type": f"{kind}ImageProcessor"}))
    theirs = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(tmp_path)
    if kind == "Siglip" and written:  # One number is the shorter side there, and nothing crops: its library runs it.
        with pytest.raises(preprocessing.UnsupportedError, match="needs a crop"):
            preprocessing.stated(tmp_path, {})
        return
    for image in pictures(photos)[:2]:
        expected = theirs(image, return_tensors="np")["pixel_values"][0]
        np.testing.assert_allclose(preprocessing.stated(tmp_path, {})(image), expected, atol=1e-5, rtol=1e-5)


def test_no_code_no_pickle_and_no_random_head(transformers, audit, tmp_path, monkeypatch):
    folder = tmp_path / "net"
    saved(
        transformers, folder, "ConvNextV2", {"num_stages": 1, "hidden_sizes": [8], "depths": [1]}, "ViT", {"size": 32}
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}}
    for change, phrase in [
        (code, "never run"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "never run"),
        ({"_attn_implementation_internal": "someone/kernel"}, "could run code"),
        ({"transformers_weights": "adapter_model.bin"}, "open a pickle"),
        ({"depths": [2]}, "has no weights for"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        refused(audit(folder), phrase)
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setitem(sys.modules, "transformers", None)
    refused(audit(folder), "its model_type is convnextv2", "pip install 'vitspur[transformers]'")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    refused(audit(folder), "pytorch_model.bin is a pickle")
    refused(audit(folder / "pytorch_model.bin"), "is a pickle")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "audit").exists()


@pytest.mark.parametrize(
    ("architecture", "change", "runs"),
    [("test_resnet", {}, "by timm"), ("vit_tiny_patch16_224", {"crop_pct": 0.9}, "in JAX")],
)
def test_a_timm_folder(audit, photos, tmp_path, architecture, change, runs):
    timm = pytest.importorskip("timm")
    import torch

    model = timm.create_model(architecture, num_classes=2, pretrained_cfg_overlay=change).eval()
    timm.models._hub.save_for_hf(model, tmp_path / "net", {"label_names": ["cat", "dog"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(image) for image in pictures(photos)])).detach().numpy()
    done = audit(tmp_path / "net")
    assert done.status == 0 and f"run {runs}" in done.stdout, done.stderr
    np.testing.assert_allclose(logits(tmp_path / "audit"), expected, atol=1e-4)


WEIGHTS = np.random.default_rng(0).normal(size=(3 * 8 * 8, 2)).astype(np.float32) / 10
FLAGS = ["--resize=8x8", "--filter=bicubic", "--mean=0.4,0.5,0.6", "--std=0.2"]


def linear_onnx(path, shape):
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    make = onnx.helper
    nodes = [make.make_node("Flatten", ["x"], ["flat"]), make.make_node("MatMul", ["flat", "w"], ["y"])]
    ends = (
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, one)]
        for name, one in (("x", shape), ("y", [shape[0], 2]))
    )
    graph = make.make_graph(nodes, "linear", *ends, [onnx.numpy_helper.from_array(WEIGHTS, "w")])
    onnx.save(make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_onnx_with_flags_or_files(audit, photos, tmp_path, command, batch):
    path = linear_onnx(tmp_path / "net.onnx", [batch, 3, 8, 8])
    pixels = np.stack([image.resize((8, 8), Image.Resampling.BICUBIC) for image in pictures(photos)]) / 255
    expected = ((pixels - [0.4, 0.5, 0.6]) / 0.2).transpose(0, 3, 1, 2).reshape(6, -1) @ WEIGHTS
    assert audit(path, *FLAGS, "--class-names=cat,dog").status == 0
    np.testing.assert_allclose(logits(tmp_path / "audit"), expected, atol=1e-4)

    stated = {"size": {"height": 8, "width": 8}, "resample": 3, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2] * 3}
    (tmp_path / preprocessing.FILE).write_text(json.dumps(stated))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": NAMES}))
    printed = list(
        csv.DictReader(command("predict", f"--model={path}", photos, "--class-map=dog=hound").stdout.splitlines())
    )
    assert [row["prediction"] for row in printed] == [("hound", "cat")[label] for label in expected.argmax(1)]
    np.testing.assert_allclose([float(row["probability"]) for row in printed], softmax(expected, 1).max(1), atol=1e-4)


def test_onnx_is_never_guessed_at(audit, tmp_path):
    path = linear_onnx(tmp_path / "net.onnx", ["n", 3, 8, 8])
    refused(audit(path), "preprocessing is never guessed")
    refused(audit(path, *FLAGS[:3]), "lacks --std")
    refused(audit(path, *FLAGS), "does not name its classes", "--class-names=cat,dog")
    refused(audit(path, "--resize=9x9", *FLAGS[1:]), "images of 9 x 9 px")
    refused(audit(linear_onnx(path, ["n", 8, 3, 8]), *FLAGS), "of shape ['n', 8, 3, 8]", "NCHW")
    path.write_text("not a model")
    refused(audit(path, *FLAGS), "as ONNX")


@pytest.mark.hub
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/convnext_tiny.fb_in1k", "timm/resnet50.a1_in1k"])
def test_real_timm_models_with_a_map_of_many_to_one(real_data, tmp_path, command, as_users_compile, name):
    timm = pytest.importorskip("timm")
    import torch

    for label, photo in [("cat", "cat.jpg"), ("car", "taxis.jpg")]:
        (tmp_path / "data" / label).mkdir(parents=True)
        shutil.copy(real_data / "photos" / photo, tmp_path / "data" / label)
    flags = (
        f"--data={tmp_path / 'data'}",
        f"--workdir={tmp_path / 'audit'}",
        "--class-map=281-285=cat;468=car;817=car;*=",
    )
    done = command("audit", f"--model={name}", *flags)
    assert done.status == 0 and results(tmp_path / "audit")["splits"]["test"]["average"] == 1, done.stderr
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    rows = predictions(tmp_path / "audit")
    theirs = model(torch.stack([transform(Image.open(tmp_path / "data" / row["id"])) for row in rows])).detach()
    expected = torch.stack([theirs[:, [468, 817]].logsumexp(1), theirs[:, 281:286].logsumexp(1)], dim=1)
    np.testing.assert_allclose(logits(tmp_path / "audit"), expected, atol=2e-3)
