"""The network against what the original implementations compute."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from oracles import synthetic
from PIL import Image

import vitspur
from vitspur.models import zoo

EXPECTED = json.loads((Path(__file__).parent / "oracles" / "expected.json").read_text())
HUB_VIT = "google/vit-base-patch16-224"
TOLERANCE = 3e-4


def load_synthetic(case, folder):
    tensors = getattr(synthetic, case["make"])(**case["args"])
    if case["make"].startswith("google"):
        np.savez(path := folder / "weights.npz", **tensors)
    else:
        safetensors.numpy.save_file(tensors, path := folder / "model.safetensors")
    # DeiT-Ti is the same network as ViT-Ti.
    return vitspur.load("vit_ti16", weights=path)


@pytest.mark.parametrize("name", ["vit_ti16_augreg", "vit_ti16_pre_logits", "vit_ti16_masked", "deit_ti16"])
def test_synthetic_weights(name, tmp_path):
    case = EXPECTED[name]
    model, pixels = load_synthetic(case, tmp_path), synthetic.pixels(case["size"], case["pixel_seed"])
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


@pytest.mark.parametrize("name", ["hub_vit_b16", "hub_vit_b16_384"])
def test_real_weights(name):
    case = EXPECTED[name]
    model = vitspur.load(case["model"], weights=case["weights"], image_size=case["size"])
    logits = model.logits(synthetic.pixels(case["size"], case["pixel_seed"]))
    np.testing.assert_allclose(logits[:, :20], case["logits"], rtol=0, atol=TOLERANCE)


def test_photos(real_data):
    model = vitspur.load("vit_b16", weights=HUB_VIT)
    burger, cat, coffee, taxis = (real_data / "photos" / f"{name}.jpg" for name in ("burger", "cat", "coffee", "taxis"))
    with Image.open(taxis) as opened:
        labels, probabilities = zip(*model.predict([str(burger), cat, coffee, opened]), strict=True)
    assert [model.class_names.index(label) for label in labels] == [923, 285, 967, 468]
    assert labels[0] == "plate"
    np.testing.assert_allclose(probabilities, [0.667, 0.973, 0.993, 0.998], rtol=0, atol=1e-3)


def test_bfloat16_stays_near_float32():
    case = EXPECTED["hub_vit_b16"]
    model = vitspur.load("vit_b16", weights=HUB_VIT, precision="bfloat16")
    logits = model.logits(synthetic.pixels(224, case["pixel_seed"]))
    assert logits.dtype == np.float32
    assert TOLERANCE < np.abs(logits[:, :20] - case["logits"]).max() < 0.1


@pytest.mark.parametrize(
    ("name", "at_224_with_1000_classes", "at_384_with_2_classes"),
    [("vit_ti16", 5_717_416, 5_597_762), ("vit_s16", 22_050_664, 21_812_354), ("vit_b16", 86_567_656, 86_092_034)],
)
def test_parameter_counts(name, at_224_with_1000_classes, at_384_with_2_classes):
    def count(size, classes):
        shapes = zoo.param_shapes(zoo.lookup(name).network.clone(num_classes=classes), size)
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    assert count(224, 1000) == at_224_with_1000_classes
    assert count(384, 2) == at_384_with_2_classes


def test_the_test_model_is_under_100_kb():
    model = vitspur.load("vit_test", image_size=384)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(model.params)) < 100_000
