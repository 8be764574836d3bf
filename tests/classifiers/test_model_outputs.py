"""A model's outputs are read as it means them, or refused with what would settle it."""

import csv
import json
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import logits, refused
from PIL import Image
from scipy.special import expit, softmax

import vitspur

BLUENESS = "np.array([np.mean(image, axis=(0, 1)) @ [-1, 0, 1] for image in images]) / 200"
PLAIN = ["--resize=32x32", "--filter=bilinear", "--mean=0,0,0", "--std=1,1,1"]


@pytest.fixture
def photos(here):
    return f"--data={pets.folders()}", "--quick"


def blueness():
    paths = sorted(Path("photos").glob("*/*.png"))
    return np.array([np.mean(Image.open(path), axis=(0, 1)) @ [-1, 0, 1] for path in paths]) / 200


def onnx_model(weights, sigmoid=False, **metadata):
    """A 1 x 1 convolution of the mean colour, whose output is (images, classes, 1, 1)."""
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    floats = onnx.TensorProto.FLOAT
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["colour"]),
        helper.make_node("Conv", ["colour", "kernel"], ["sums"]),
        helper.make_node("Sigmoid" if sigmoid else "Identity", ["sums"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("images", floats, ["batch", 3, 32, 32])],
        [helper.make_tensor_value_info("scores", floats, ["batch", len(weights), 1, 1])],
        [onnx.numpy_helper.from_array(np.float32(weights)[..., None, None], "kernel")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    return "--model=net.onnx", *PLAIN


@pytest.mark.parametrize(
    ("returns", "names"),
    [
        (BLUENESS, ["cat", "dog"]),
        (f"({BLUENESS})[:, None]", ["dog"]),
        (f"-{BLUENESS}", ["cat"]),
        (f"1 / (1 + np.exp(-{BLUENESS}))", ["dog"]),
    ],
)
def test_one_output_is_a_binary_model(audit, photos, returns, names):
    audit(*photos, pets.model(returns, names))
    np.testing.assert_allclose(softmax(logits(Path("audit")), axis=1)[:, 1], expit(blueness()), atol=1e-5)


def test_one_logit_that_looks_like_a_probability_is_a_logit_alone_too(command, photos):
    printed = command("predict", pets.model(BLUENESS, ["dog"]), "photos/dog/0.png")
    (row,) = csv.DictReader(printed.stdout.splitlines())
    assert 0 < blueness()[6] < 1 and float(row["probability"]) == pytest.approx(expit(blueness()[6]))


def test_one_output_without_a_name_could_be_either_class(audit, photos):
    for model in ([pets.model(BLUENESS, None)], onnx_model([[-5, 0, 5]])):
        refused(audit(*photos, *model)[0], "single output", "--class-names=cat,dog")
        assert audit(*photos, *model, "--class-names=cat,dog")[1]["splits"]["test"]["average"] == 1


def test_a_transformers_model_with_one_output_agrees_with_its_library(command, photos, transformers):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**shape, image_size=32, initializer_range=0.5, id2label={0: "dog"})
    config.problem_type = "multi_label_classification"
    (net := transformers.ViTForImageClassification(config).eval()).save_pretrained("net")
    (processor := transformers.ViTImageProcessor(size=32)).save_pretrained("net")
    expected = net(**processor(Image.open("photos/cat/0.png"), return_tensors="pt")).logits.sigmoid().item()
    (row,) = csv.DictReader(command("predict", "--model=net", "photos/cat/0.png").stdout.splitlines())
    assert row["prediction"] == ("dog" if expected > 0.5 else "not dog")
    assert float(row["probability"]) == pytest.approx(max(expected, 1 - expected), abs=1e-4)


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'dog', 1: 'cat'}"},
        {"classes": '["dog", "cat"]'},
        {"labels": "dog,cat"},
        {"label2id": '{"cat": 1, "dog": 0}'},
    ],
)
def test_the_names_in_an_onnx_file_are_used(audit, photos, metadata):
    model = onnx_model([[-5, 0, 5], [5, 0, -5]], **metadata)
    assert audit(*photos, *model)[1]["splits"]["test"]["average"] == 1
    Path("config.json").write_text(json.dumps({"id2label": {0: "cat", 1: "dog"}}))
    refused(audit(*photos, *model)[0], "other classes in its metadata")


def test_sigmoids_never_go_through_a_softmax(audit, command, photos):
    model = onnx_model([[5, 0, 0], [0, 0, 5]], sigmoid=True, names="cat,dog")
    printed, results = audit(*photos, *model)
    assert results["splits"]["test"]["average"] == 1 and results["splits"]["test"]["calibration_error"] is None
    assert "sigmoid" in printed.stderr
    refused(audit(*photos, *model, "--threshold=0.5")[0], "sigmoid", "--outputs=logits")
    assert command("predict", *model, "photos/dog/0.png").stdout.endswith(",dog,\n")
    assert audit(*photos, *model, "--outputs=logits")[1]["splits"]["test"]["calibration_error"] > 0
    stated = onnx_model([[5, 0, 0], [0, 0, 5]], names="cat,dog", problem_type="multi_label_classification")
    assert audit(*photos, *stated)[1]["labels"].keys() == {"cat", "dog"}
    refused(audit(*photos, *onnx_model([[5, 0, 0], [0, 0, 5]], problem_type="regression"))[0], "problem_type")


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (f"{pets.BY_COLOUR} + np.random.rand(len(images), 2)", "a second call"),
        (f"{pets.BY_COLOUR} - np.mean({pets.BY_COLOUR}, axis=0)", "rest of the batch"),
    ],
)
def test_dropout_and_batch_statistics_are_refused(audit, command, photos, returns, message):
    refused(audit(*photos, pets.model(returns))[0], message, "training mode")
    refused(command("predict", pets.model(returns), "photos/cat/0.png"), message)


def test_a_function_that_changes_its_images_or_knows_only_those_is_accepted(photos):
    known = {Image.open(path).tobytes(): path.parent.name for path in Path("photos").glob("*/*.png")}

    def scores(images):
        answers = [[2, 0] if known[image.tobytes()] == "cat" else [0, 2] for image in images]
        for image in images:
            image.thumbnail((8, 8))
        return answers

    assert vitspur.audit(scores, "photos", quick=True).results["splits"]["test"]["average"] == 1


@pytest.mark.parametrize("classes", [("class_10", "class_2"), ("Dog", "cat"), ("9", "10")])
def test_classes_that_sort_in_two_ways_must_be_named(audit, classes):
    pets.folders(colours=dict(zip(classes, pets.COLOURS.values(), strict=True)))
    flags = "--data=photos", "--quick", pets.model(names=None)
    refused(audit(*flags)[0], "--class-names")
    assert audit(*flags, f"--class-names={','.join(classes)}")[1]["splits"]["test"]["average"] == 1


def test_folders_numbered_past_nine_are_in_doubt_for_numbered_outputs(audit):
    pets.folders(count=1, colours=dict.fromkeys(map(str, range(11)), (99, 99, 99)))
    refused(audit("--data=photos", "--quick", *onnx_model(np.eye(11, 3)))[0], "0, 1, 10, 2", "--class-names")


def test_an_adapter_is_never_passed_over(command, photos):
    assert command(*pets.TRAIN, "--config.data.source=photos", "--workdir=run").status == 0
    command("export", "--workdir=run", "--output=out", "--format=transformers")
    Path("out/transformers/adapter_model.safetensors").touch()
    refused(command("predict", "--model=out/transformers", "photos"), "adapter_model.safetensors")
    with pytest.raises(ValueError, match="adapter"):
        vitspur.load("vit_test", "out/transformers")
