"""ONNX files, functions and submissions are read in the forms in which they are made."""

from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import logits, predictions, refused, save_pixels
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

SQUASH = ["--resize=24x20", "--filter=bilinear"]
NAMES = "--class-names=cat,dog"


@pytest.fixture
def photos(here):
    return f"--data={pets.folders(count=3)}", "--quick"


def pictures():
    return [Image.open(path) for path in sorted(Path("photos").glob("*/*.png"))]


def squashed(mode="RGB"):
    return np.stack([image.convert(mode).resize((20, 24), Image.BILINEAR) for image in pictures()]).astype(np.float32)


def save_onnx(shape, dtype=np.float32, output_shape=(2,), ending="Identity", further=(), **metadata):
    """Every pixel has a weight of its own, so that any other order of them shows."""
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    weights = np.random.default_rng(0).normal(size=(np.prod(shape), np.prod(output_shape))) / 300
    nodes = [
        helper.make_node("Cast", ["input"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["sums"]),
        helper.make_node(ending, ["sums"], ["ended"]),
        helper.make_node("Reshape", ["ended", "shape"], ["output0"]),
        helper.make_node("ArgMax", ["sums"], ["label"], axis=1),
    ]
    kinds = {"output0": onnx.TensorProto.FLOAT, "flat": onnx.TensorProto.FLOAT, "label": onnx.TensorProto.INT64}
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["n", *shape])],
        [helper.make_tensor_value_info(name, kinds[name], None) for name in (*further, "output0")],
        [
            onnx.numpy_helper.from_array(np.float32(weights), "weights"),
            onnx.numpy_helper.from_array(np.int64([-1, *output_shape]), "shape"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    return "--model=net.onnx"


def by_onnxruntime(pixels):
    session = pytest.importorskip("onnxruntime").InferenceSession("net.onnx")
    return session.run(["output0"], {"input": pixels})[0].reshape(len(pixels), -1)


CAFFE = np.float32([103.939, 116.779, 123.68])
FORMS = {
    "Keras": (["--mean=0.5", "--std=0.5"], lambda: squashed() / 127.5 - 1),
    "Keras, rescaling itself": (["--max-pixel=255", "--mean=0", "--std=1"], squashed),
    "Keras's ResNet": (
        ["--max-pixel=255", "--channel-order=bgr", "--mean=103.939,116.779,123.68", "--std=1"],
        lambda: squashed()[..., ::-1] - CAFFE,
    ),
    "grey first": (["--mean=0.1", "--std=0.3"], lambda: (squashed("L")[:, None] / 255 - 0.1) / 0.3),
    "grey last": (["--mean=0", "--std=1"], lambda: squashed("L")[..., None] / 255),
    "grey without channels": (["--mean=0", "--std=1"], lambda: squashed("L") / 255),
    "bytes": ([], lambda: squashed().astype(np.uint8)),
    "integers first": (["--mean=0,0,0", "--std=1,1,1"], lambda: squashed().astype(np.int32).transpose(0, 3, 1, 2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_onnx_file_gets_its_pixels_as_it_declares_them(audit, photos, form):
    flags, make_pixels = FORMS[form]
    pixels = make_pixels()
    model = save_onnx(pixels.shape[1:], pixels.dtype, (1, 1, 2) if "Keras" in form else (2, 1, 1), further=["label"])
    printed, _ = audit(*photos, model, *SQUASH, NAMES, "--outputs=logits", *flags)
    assert printed.status == 0, printed.stderr
    np.testing.assert_allclose(logits(Path("audit")), by_onnxruntime(pixels), atol=1e-4, rtol=1e-4)


def test_preprocessing_that_cannot_be_meant_is_refused(audit, photos):
    flags = *photos, *SQUASH, NAMES
    refused(audit(*flags, save_onnx((24, 20, 3), np.uint8), "--mean=0.5", "--std=0.5")[0], "whole numbers")
    refused(audit(*flags, save_onnx((24, 20, 3)))[0], "lacks --mean, --std")
    refused(audit(*flags, save_onnx((24, 20, 3)), "--mean=127.5", "--std=127.5")[0], "--max-pixel=255")
    refused(audit(*flags, save_onnx((20, 24, 3)), "--mean=0", "--std=1")[0], "24 x 20", "--resize")
    two_outputs = *flags, save_onnx((24, 20, 3), further=["flat"]), "--mean=0", "--std=1"
    refused(audit(*two_outputs)[0], "flat, output0", "--scores-key")
    assert audit(*two_outputs, "--scores-key=output0")[0].status == 0


def test_an_export_of_ultralytics_needs_no_flags(audit, photos):
    steps = pytest.importorskip("torchvision").transforms
    save_pixels(Path("photos/cat/wide.png"), np.hstack([pets.pixels((190, 80, 70), seed) for seed in (1, 2)])[:, 3:])
    about = {"task": "classify", "imgsz": "[24, 24]", "names": "{0: 'cat', 1: 'dog'}"}
    assert audit(*photos, save_onnx((3, 24, 24), ending="Softmax", **about))[0].status == 0
    its_own = steps.Compose([steps.Resize(24), steps.CenterCrop(24), steps.ToTensor()])
    expected = by_onnxruntime(np.stack(list(map(its_own, pictures()))))
    np.testing.assert_allclose(softmax(logits(Path("audit")), axis=1), expected, atol=1e-5)
    refused(audit(*photos, save_onnx((3, 24, 24), **about | {"task": "detect"}))[0], "detect")


def colours():
    return np.array([np.mean(image, axis=(0, 1))[[0, 2]] for image in pictures()]) / 40


@pytest.mark.parametrize(
    "wrapped",
    [
        "(scores,)",
        "[scores]",
        "(np.ones((len(images), 5)), scores, scores.argmax(1))",
        "(np.exp(scores) / np.exp(scores).sum(1, keepdims=True), scores)",
        "{'features': scores * 0, 'logits': scores}",
        "{'loss': 0.5, 'out': scores}",
        "__import__('types').SimpleNamespace(logits=scores, hidden=None)",
        "tuple(scores)",
    ],
)
def test_scores_are_found_among_what_a_function_returns(audit, photos, wrapped):
    audit(*photos, pets.model(f"(lambda scores: {wrapped})({pets.BY_COLOUR})"))
    np.testing.assert_allclose(logits(Path("audit")), colours(), rtol=1e-6)


def test_two_parts_that_could_be_the_scores_need_a_choice(audit, photos):
    model = pets.model(f"(-{pets.BY_COLOUR}, {pets.BY_COLOUR})")
    refused(audit(*photos, model)[0], "--scores-key")
    audit(*photos, model, "--scores-key=1")
    np.testing.assert_allclose(logits(Path("audit")), colours(), rtol=1e-6)


@pytest.mark.parametrize("background", [0, 1])
def test_folders_named_by_wordnet_id_are_imagenets_classes(audit, here, background):
    # A Chihuahua is class 151, a tabby cat 281, and a tench 0.
    pets.folders(count=3, colours={"n02123045": (190, 80, 70), "n02085620-Chihuahua": (70, 80, 190)})
    save_pixels(Path("photos/n02123045/green.png"), pets.pixels((120, 220, 60), 0))
    means = "np.array([np.mean(image, axis=(0, 1)) for image in images])"
    model = pets.model(f"{means} @ np.eye({1000 + background})[np.add([281, 0, 151], {background})] / 9", None)
    printed, found = audit("--data=photos", "--quick", model)
    assert found["splits"]["test"]["average"] == 6 / 7 and "no images of class" not in printed.stderr
    assert predictions(Path("audit"))[-1]["prediction"] == "n01440764"
    assert audit("--data=photos", "--quick", model, "--class-map=*=")[1]["splits"]["test"]["average"] == 1


def test_a_model_that_names_other_classes_is_not_taken_for_imagenets(audit, here):
    pets.folders(count=2, colours={"n02123045": (190, 80, 70), "n02085620": (70, 80, 190)})
    model = pets.model("np.zeros((len(images), 1000))", [f"plant {number}" for number in range(1000)])
    refused(audit("--data=photos", "--quick", model)[0], "do not match")


TRUTHS = [0] * 6 + [1] * 6
CHANCES = [0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.35, 0.6, 0.75, 0.8, 0.9, 1.0]


def write_competition(column, answers, classes=(0, 1), id_column="image_name"):
    pets.write_csv("solution.csv", [{id_column: f"IMG_{n}", "target": classes[y]} for n, y in enumerate(TRUTHS)])
    pets.write_csv("sent.csv", [{id_column: f"IMG_{n}", column: each} for n, each in enumerate(answers)][::-1])
    return "--data=solution.csv", "--predictions=sent.csv", "--quick"


@pytest.mark.parametrize(
    ("column", "classes", "flags"),
    [
        ("target", (0, 1), []),
        ("prediction", (False, True), []),
        ("is_cat", ("dog", "cat"), []),
        ("label", ("dog", "cat"), ["--positive-class=cat"]),
    ],
)
def test_a_submission_gives_the_probability_of_one_class(audit, column, classes, flags):
    result = audit(*write_competition(column, CHANCES, classes), *flags)[1]["splits"]["test"]
    assert result["auroc"] == pytest.approx(roc_auc_score(TRUTHS, CHANCES)) and result["average"] == 9 / 12


def test_a_submission_of_classes_is_joined_to_folders_by_name(audit):
    for number, truth in enumerate(TRUTHS):
        save_pixels(Path(f"photos/{('cat', 'dog')[truth]}/IMG_{number}.png"), pets.pixels((99, 99, 99), number))
    write_competition("Category", ["cat"] * 5 + ["dog"] * 7, id_column="ImageId")
    assert audit("--data=photos", "--predictions=sent.csv", "--quick")[1]["splits"]["test"]["average"] == 11 / 12


def test_a_submission_that_could_mean_two_things_is_refused(audit):
    refused(audit(*write_competition("label", CHANCES, ("cat", "dog")))[0], "either class", "--positive-class")
    refused(audit(*write_competition("target", np.subtract(CHANCES, 0.5)))[0], "logit_1")
    refused(audit("--data=solution.csv", "--predictions=solution.csv", "--quick")[0], "no column prediction")


@pytest.mark.parametrize("stray", ["NaN", "#DIV/0!", "about 0.1"])
def test_a_stray_cell_in_a_submission_is_named(audit, stray):
    refused(audit(*write_competition("target", [*CHANCES[:2], stray, *CHANCES[3:]]))[0], "line", "no finite number")
