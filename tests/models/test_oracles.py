"""The network against what the original implementations compute."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util
from helpers import ROOT
from oracles import synthetic
from PIL import Image

import vitspur
from vitspur.models import resnet, zoo

EXPECTED = json.loads((ROOT / "tests/oracles/expected.json").read_text())
HUB_VIT = "google/vit-base-patch16-224"
TOLERANCE = 3e-4

pytestmark = pytest.mark.usefixtures("as_users_compile")


def load_synthetic(case, folder):
    tensors = getattr(synthetic, case["make"])(**case["args"])
    if case["make"].startswith("google"):
        np.savez(path := folder / "weights.npz", **tensors)
    else:
        safetensors.numpy.save_file(tensors, path := folder / "model.safetensors")
    return vitspur.load(case["model"], weights=path)


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "make" in case])
def test_synthetic_weights(name, tmp_path):
    case = EXPECTED[name]
    model = load_synthetic(case, tmp_path)
    pixels = synthetic.pixels(case["size"], case["pixel_seed"])
    logits = model.logits(pixels, attention_distance=case.get("attention_distance"))
    np.testing.assert_allclose(logits, case["logits"], rtol=0, atol=TOLERANCE)
    if rows := case.get("rollout_image0_rows_0_and_100"):
        np.testing.assert_allclose(model.rollout(pixels)[0, [0, 100]], rows, rtol=0, atol=1e-5)


def test_features_are_the_heads_input(tmp_path):
    case = EXPECTED["vit_ti16_pre_logits"]
    tensors = synthetic.google_vit(**case["args"])
    features = load_synthetic(case, tmp_path).features(synthetic.pixels(224, case["pixel_seed"]))
    logits = features @ tensors["head/kernel"] + tensors["head/bias"]
    np.testing.assert_allclose(logits, case["logits"], rtol=0, atol=TOLERANCE)


@pytest.mark.hub
@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "make" not in case])
def test_real_weights(name):
    case = EXPECTED[name]
    model = vitspur.load(case["model"], weights=case["weights"], image_size=case["size"])
    kind = "logits" if "logits" in case else "features"
    computed = getattr(model, kind)(synthetic.pixels(case["size"], case["pixel_seed"]))
    np.testing.assert_allclose(computed[:, :20], case[kind], rtol=0, atol=TOLERANCE)


@pytest.mark.hub
@pytest.mark.parametrize("weights", ["", "timm/resnet50.a1_in1k"])  # The same weights in two formats.
def test_photos_with_resnet(real_data, weights):
    model = vitspur.load("resnet50", weights, preprocessing="squash")
    labels, probabilities = zip(*model.predict(sorted((real_data / "photos").glob("*.jpg"))), strict=True)
    assert [model.class_names.index(label) for label in labels] == [933, 285, 967, 468]
    np.testing.assert_allclose(probabilities, [0.886, 0.992, 1, 1], rtol=0, atol=1e-3)


@pytest.mark.hub
def test_photos(real_data):
    model = vitspur.load("vit_b16", weights=HUB_VIT)
    burger, cat, coffee, taxis = (real_data / "photos" / f"{name}.jpg" for name in ("burger", "cat", "coffee", "taxis"))
    with Image.open(taxis) as opened:
        labels, probabilities = zip(*model.predict([str(burger), cat, coffee, opened]), strict=True)
    assert [model.class_names.index(label) for label in labels] == [923, 285, 967, 468]
    assert labels[0] == "plate"
    np.testing.assert_allclose(probabilities, [0.667, 0.973, 0.993, 0.998], rtol=0, atol=1e-3)


@pytest.mark.hub
def test_bfloat16_stays_near_float32():
    case = EXPECTED["hub_vit_b16"]
    model = vitspur.load("vit_b16", weights=HUB_VIT, precision="bfloat16")
    logits = model.logits(synthetic.pixels(224, case["pixel_seed"]))
    assert logits.dtype == np.float32
    assert TOLERANCE < np.abs(logits[:, :20] - case["logits"]).max() < 0.1


def count(name, size, classes):
    """Trainable parameters."""
    shapes = traverse_util.flatten_dict(zoo.param_shapes(zoo.lookup(name).network.clone(num_classes=classes), size))
    return sum(leaf.size for key, leaf in shapes.items() if key[-1] not in resnet.STATISTICS)


@pytest.mark.parametrize(
    ("name", "at_224_with_1000_classes", "at_384_with_2_classes"),
    [("vit_ti16", 5_717_416, 5_597_762), ("vit_s16", 22_050_664, 21_812_354), ("vit_b16", 86_567_656, 86_092_034)],
)
def test_parameter_counts(name, at_224_with_1000_classes, at_384_with_2_classes):
    assert count(name, 224, 1000) == at_224_with_1000_classes
    assert count(name, 384, 2) == at_384_with_2_classes


def test_the_papers_table_1():
    table = {"b16": "86.1", "s16": "21.8", "ti16": "5.6", "r50x3": "211", "r101x1": "42.5", "r50x1": "23.5"}
    names = [name for name, spec in zoo.MODELS.items() if spec.in_paper and spec.published]
    assert len(names) == 12
    for name in names:
        assert f"{count(name, 384, 2) / 1e6:.3g}" == table[name.rpartition("_")[2]], name


@pytest.mark.parametrize("name", [name for name, spec in zoo.MODELS.items() if spec.published])
@pytest.mark.slow
def test_the_listed_sizes(name):
    assert round(count(name, 224, 0) / 1e6, 1) == zoo.lookup(name).millions


@pytest.mark.parametrize("name", ["vit_test", "bit_test"])
def test_the_test_models_are_under_100_kb(name):
    shapes = jax.tree.leaves(zoo.param_shapes(zoo.lookup(name).network, 384))
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in shapes) < 100_000
