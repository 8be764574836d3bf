"""A repaired model comes back in its own form, and its own library reads it."""

import json

import numpy as np
import pytest
import safetensors.numpy
import squares
from helpers import config_flags, logits, refused, results, snapshot
from scipy.special import log_softmax
from squares import BY_GROUND, CLASSES

import vitspur

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
CONVNET = {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 1]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return squares.table(tmp_path_factory.mktemp("squares"))


@pytest.fixture
def repair(command, here, data):
    def call(model, *flags):
        before = snapshot(here)
        common = f"--data={data}", "--attribute-column=place", "--quick", "--output=new", "--workdir=work"
        done = command("repair", f"--model={model}", *common, *flags)
        assert all(path.read_bytes() == content for path, content in before.items())
        return done

    return call


def assert_mended(data, here, before, after, names=CLASSES):
    """Takes the library's own scores for the test images."""
    assert squares.worst_group(data, np.array(names)[before.argmax(axis=1)]) <= 0.2
    assert squares.worst_group(data, np.array(names)[after.argmax(axis=1)]) >= 0.9
    reported = logits(here / "work")[:, [CLASSES.index(name) for name in names]]
    np.testing.assert_allclose(np.diff(after), np.diff(reported), rtol=0.02, atol=0.05 * np.abs(reported).max())


def changed_tensors(first, second):
    old, new = (
        {
            key: tensor
            for file in folder.glob("*.safetensors")
            for key, tensor in safetensors.numpy.load_file(file).items()
        }
        for folder in (first, second)
    )
    assert {key: (t.shape, t.dtype) for key, t in old.items()} == {key: (t.shape, t.dtype) for key, t in new.items()}
    return {key for key in old if not np.array_equal(old[key], new[key])}


def go_by_the_ground(data, heads, run):
    """Makes the model's last layers answer by the place."""
    import torch

    caught = []
    hooks = [head.register_forward_hook(lambda _, inputs, __: caught.append(inputs[0].flatten(1))) for head in heads]
    run(squares.images(data, "train"))
    wanted = np.array([[-4, 4] if row["place"] == "with" else [4, -4] for row in squares.rows(data, "train")])
    for head, features, hook in zip(heads, caught, hooks, strict=True):
        hook.remove()
        inputs = np.pad(features.detach().double().numpy(), ((0, 0), (0, 1)), constant_values=1)
        solved = torch.tensor(np.linalg.lstsq(inputs, wanted, rcond=1e-3)[0], dtype=torch.float32)
        head.weight.data = solved[:-1].T.reshape(head.weight.shape).contiguous()
        head.bias.data = solved[-1].contiguous()


@pytest.mark.parametrize("ending", ["gemm", "softmax", "conv", "no_bias", "shared"])
def test_an_onnx_file(repair, data, here, ending):
    names = CLASSES[::-1]
    model = squares.onnx_model("old", BY_GROUND, ending=ending, names=names)
    (here / "old/diary.txt").write_text("not the model's")
    done = repair(model)
    assert done.status == 0, done.stderr
    assert {path.name for path in (here / "new").iterdir()} == {"net.onnx", "config.json", "preprocessor_config.json"}
    before, after = (squares.by_onnxruntime(path, squares.images(data)) for path in (model, "new/net.onnx"))
    if ending == "softmax":
        np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-5)
        assert squares.worst_group(data, np.array(names)[after.argmax(axis=1)]) == 1
    else:
        assert_mended(data, here, before, after, names)

    onnx = pytest.importorskip("onnx")
    old, new = (onnx.load(path).graph for path in (model, "new/net.onnx"))
    assert (old.input, old.output, [n.op_type for n in old.node]) == (
        new.input,
        new.output,
        [n.op_type for n in new.node],
    )
    changed = {first.name for first, second in zip(old.initializer, new.initializer, strict=False) if first != second}
    assert changed == {"shared": set(), "no_bias": {"w"}}.get(ending, {"w", "b"})


def test_onnx_with_one_sigmoid_and_its_weights_in_another_file(repair, data, here):
    saving = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    model = squares.onnx_model("old", BY_GROUND, ending="sigmoid", names=["dog"], **saving)
    done = repair(model, "--class-names=cat,dog")
    assert done.status == 0, done.stderr
    (here / "old").rename(here / "gone")
    chances = squares.by_onnxruntime("new/net.onnx", squares.images(data))
    assert chances.shape == (40, 1) and squares.worst_group(data, np.where(chances[:, 0] > 0.5, "dog", "cat")) == 1


def test_classes_that_the_data_lacks_keep_their_scores_and_merged_ones_are_refused(repair, data, here):
    model = squares.onnx_model("old", BY_GROUND, names=["dog", "fox", "cat"])
    refused(repair(model, "--class-map=fox=dog"), "adds several of its classes up")
    assert repair(model, "--class-map=*=").status == 0
    before, after = (squares.by_onnxruntime(path, squares.images(data)) for path in (model, "new/net.onnx"))
    np.testing.assert_array_equal(before[:, 1], after[:, 1])
    assert_mended(data, here, before[:, [2, 0]], after[:, [2, 0]])


@pytest.mark.parametrize(
    ("architecture", "arguments", "heads"),
    [
        ("test_resnet", {}, ["fc"]),
        ("deit_tiny_distilled_patch16_224", {"img_size": 32, "patch_size": 8, "depth": 1}, ["head", "head_dist"]),
        ("dla46_c", {}, ["fc"]),
    ],
)
def test_a_timm_folder(repair, data, here, architecture, arguments, heads):
    timm = pytest.importorskip("timm")
    import torch

    torch.manual_seed(0)
    overlay = {"input_size": (3, 32, 32), "test_input_size": None, "crop_pct": 1.0}
    model = timm.create_model(architecture, num_classes=2, pretrained_cfg_overlay=overlay, **arguments).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def scores(network, pictures):
        return network(torch.stack([transform(image) for image in pictures])).detach().numpy()

    go_by_the_ground(data, [model.get_submodule(name) for name in heads], lambda pictures: scores(model, pictures))
    timm.models._hub.save_for_hf(model, here / "old", {"label_names": CLASSES}, arguments or None, "both")
    done = repair("old")
    assert done.status == 0 and "run by timm" in done.stdout, done.stderr
    assert "left out: pytorch_model.bin" in done.stdout and not (here / "new/pytorch_model.bin").exists()
    assert (here / "new/config.json").read_bytes() == (here / "old/config.json").read_bytes()
    assert changed_tensors(here / "old", here / "new") == {
        f"{name}.{part}" for name in heads for part in ("weight", "bias")
    }
    again = timm.create_model(f"local-dir:{here / 'new'}", pretrained=True).eval()
    assert_mended(data, here, scores(model, squares.images(data)), scores(again, squares.images(data)))


def transformers_folder(transformers, data, folder, family, settings, dtype="float32"):
    """Returns the function that a folder gives when the library loads it."""
    import torch

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(id2label=dict(enumerate(CLASSES)), **settings)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    steps = transformers.ViTImageProcessorPil(size=32)
    head = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1]
    go_by_the_ground(data, [head], lambda pictures: model(**steps(pictures, return_tensors="pt")))
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="20KB")
    steps.save_pretrained(folder)

    def scores(place):
        loaded = transformers.AutoModelForImageClassification.from_pretrained(place, dtype="float32")
        return loaded(**steps(squares.images(data), return_tensors="pt")).logits.detach().numpy()

    return scores


@pytest.mark.parametrize(
    ("family", "settings", "dtype"),
    [
        ("ConvNextV2", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, "float32"),
        ("ViT", VIT | {"intermediate_size": 24}, "float16"),
    ],
)
def test_a_transformers_folder(transformers, repair, data, here, family, settings, dtype):
    scores = transformers_folder(transformers, data, here / "old", family, settings, dtype)
    done = repair("old")
    assert done.status == 0 and "Opened again and run by transformers" in done.stdout, done.stderr
    assert {path.name for path in (here / "new").iterdir()} == {path.name for path in (here / "old").iterdir()}
    assert changed_tensors(here / "old", here / "new") == {"classifier.weight", "classifier.bias"}
    assert_mended(data, here, scores("old"), scores("new"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings", "block"),
    [
        ("ViT", VIT | {"intermediate_size": 24}, ".1."),
        ("Dinov2", VIT, ".1."),
        ("ResNet", CONVNET, "stages.1."),
        ("ConvNext", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, "stages.1.layers"),
        ("Bit", CONVNET | {"num_groups": 2}, "stages.1."),
    ],
)
def test_tuning_changes_the_last_block_alone(transformers, repair, data, here, monkeypatch, family, settings, block):
    monkeypatch.setattr("vitspur.repairs.choosing.choose", lambda *_: ("tuned", "Forced."))
    scores = transformers_folder(transformers, data, here / "old", family, settings)
    # With no wrong label, the head would be so sure as to leave no gradient.
    noisy = data.with_name("noisy.csv")
    noisy.write_text(data.read_text().replace("1.png,cat,train", "1.png,dog,train", 4))
    refused(repair("old", "--tune=3"), "has 2 blocks")
    done = repair("old", "--tune", f"--data={noisy}")
    assert done.status == 0, done.stderr
    tuned = {key for key in changed_tensors(here / "old", here / "new") if "classifier" not in key}
    assert tuned and all(block in key and "running" not in key for key in tuned)
    assert_mended(data, here, scores("old"), scores("new"))
    assert results(here / "work")["repair"]["heads"]["tuned"]["worst_group"] >= 0.7


def test_a_run_and_its_export_come_back_as_exports(command, repair, data, here):
    by_place = here / "by_place.csv"
    lines = [f"{data.parent / row['path']},{CLASSES[row['place'] == 'with']}" for row in squares.rows(data)]
    by_place.write_text("\n".join(["path,label", *lines]))
    settings = {"data__source": by_place, "model__name": "vit_test", "data__image_size": 32, "train__frozen": True}
    settings |= {"train__steps": 20, "eval__analyses": "", "eval__slices": "off"}
    assert command("train", "--config=own_data", "--workdir=run", *config_flags(settings)).status == 0
    assert command("export", "--workdir=run", "--output=old", "--format=npz").status == 0

    def scores(folder, **options):
        model = vitspur.load(folder, **options)
        return log_softmax(model.logits(model.preprocess(squares.images(data))), axis=1)

    done = repair("old")
    assert done.status == 0, done.stdout + done.stderr
    assert squares.worst_group(data, np.array(CLASSES)[scores("new").argmax(axis=1)]) >= 0.9
    assert changed_tensors(here / "old", here / "new") == {"head/kernel", "head/bias"}
    np.testing.assert_allclose(scores("vit_test", weights="new/model.npz"), scores("new"), atol=1e-4)

    from_the_run = vitspur.repair("run", data, "again", "place", quick=True)
    assert (from_the_run.output / "model.safetensors").read_bytes() == (here / "new/model.safetensors").read_bytes()
    assert json.loads((here / "again/config.json").read_text()) == json.loads((here / "new/config.json").read_text())


def ground_model(data):
    """Returns a small timm network that goes by the place, its transform, and a function for any network's scores."""
    timm = pytest.importorskip("timm")
    import torch
    from torchvision import transforms

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=2).eval()
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def scores(network, pictures=None):
        return network.eval()(torch.stack(list(map(transform, pictures or squares.images(data))))).detach().numpy()

    go_by_the_ground(data, [model.fc], lambda pictures: scores(model, pictures))
    return model, transform, scores


@pytest.mark.parametrize("file", ["last.ckpt", "net.safetensors"])
def test_a_state_dict(repair, data, here, file):
    model, _, scores = ground_model(data)
    import torch
    from safetensors.torch import load_file, save_file

    state = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    if file == "last.ckpt":
        torch.save({"epoch": 7, "state_dict": state}, file)
    else:
        save_file(state, file)
    flags = "--resize=32x32", "--filter=bilinear", "--mean=0.5", "--std=0.5", "--class-names=cat,dog"
    done = repair(file, "--architecture=test_resnet", *flags)
    assert done.status == 0, done.stderr
    assert f"--model=new/{file}" in (here / "work/report.html").read_text()
    new = torch.load("new/last.ckpt", weights_only=True) if file == "last.ckpt" else load_file(f"new/{file}")
    assert new.get("epoch", 7) == 7
    new = new.get("state_dict", new)
    assert {name for name in state if not state[name].equal(new[name])} == {"model.fc.weight", "model.fc.bias"}
    before = scores(model)
    model.load_state_dict({name.removeprefix("model."): tensor for name, tensor in new.items()})
    assert_mended(data, here, before, scores(model))


def test_a_module(data, here):
    model, transform, scores = ground_model(data)
    import torch

    model = torch.nn.Sequential(model, torch.nn.LogSoftmax(dim=1))
    done = vitspur.repair(model, data, "new", "place", "work", quick=True, transform=transform, class_names=CLASSES)
    assert_mended(data, here, scores(model), scores(done.model))
    model.load_state_dict(torch.load("new/model.pth", weights_only=True))
    np.testing.assert_array_equal(scores(model), scores(done.model))


def test_one_label_of_several_and_no_other(repair, data, here):
    model = squares.onnx_model("old", BY_GROUND, names=["cat", "fox", "dog"])
    done = repair(model, "--multi-label", "--positive-class=dog")
    assert done.status == 0, done.stderr
    before, after = (squares.by_onnxruntime(path, squares.images(data)) for path in (model, "new/net.onnx"))
    np.testing.assert_array_equal(before[:, :2], after[:, :2])
    worst = [squares.worst_group(data, np.where(scores[:, 2] > 0, "dog", "cat")) for scores in (before, after)]
    assert worst[0] <= 0.2 and worst[1] >= 0.9
