"""BiT, ResNet and DINOv2: their files, their gradients, and their runs."""

import json
import re

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from helpers import curves, logits, refused, results, run, run_afresh, train_flags
from oracles import synthetic

import vitspur
from vitspur.devices import sharding
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.models.resnet import ResNet
from vitspur.models.vit import VisionTransformer
from vitspur.training import steps
from vitspur.weights import loading, pretrained, torch_layout

PIXELS = synthetic.pixels(56, seed=0, batch=3)
SMALL = {
    "resnet": ResNet((2, 1), width=8),
    "dinov2": VisionTransformer(16, 64, num_heads=2, num_layers=2, patch_size=14, layer_scale=True),
}
REGISTER_RESNET = """
from vitspur.models import zoo
from vitspur.models import resnet
zoo.MODELS["resnet"] = zoo.ModelSpec(resnet.ResNet((2, 1), width=8), zoo.IMAGENET)
"""


@pytest.fixture(autouse=True)
def _small_models(monkeypatch):
    for name, network in SMALL.items():
        monkeypatch.setitem(zoo.MODELS, name, zoo.ModelSpec(network, zoo.IMAGENET))


def reference(transformers, name, folder):
    """transformers' own model, with every tensor random, saved as it saves it."""
    import torch

    convolutional = {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [2, 1], "num_labels": 3}
    config = {
        "bit_test": transformers.BitConfig(num_groups=4, **convolutional),
        "resnet": transformers.ResNetConfig(**convolutional),
        "dinov2": transformers.Dinov2Config(
            hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=56, num_labels=3
        ),
    }[name]
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()  # Batch norm stays frozen.
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.add_(0.2 * (torch.rand_like if "running_var" in key else torch.randn_like)(tensor))
    if name == "dinov2":
        model.classifier.weight.data[:, 16:] = 0
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("name", ["bit_test", "resnet", "dinov2"])
def test_logits_and_gradients_are_pytorchs(transformers, tmp_path, name):
    import torch

    theirs = reference(transformers, name, tmp_path)
    labels = np.arange(3)
    expected = theirs(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), labels=torch.from_numpy(labels))
    np.testing.assert_allclose(vitspur.load(name, tmp_path).logits(PIXELS), expected.logits.detach(), atol=1e-4)

    ours, _ = loading.load(name, str(tmp_path))
    # The real training step, with an optimiser whose update is the gradient of the batch's mean loss.
    mesh = sharding.data_mesh()
    ascent = optax.identity()
    state = steps.place_initial_state(ours.params, ascent, steps.state_shapes(ours.params, ascent, mesh, False))
    batch = sharding.BatchLayout(mesh, 3, 3).put_train({"image": PIXELS, "label": labels})
    state, measured = steps.make_train_step(ours.network, lambda pixels: pixels, ascent, mesh)(state, batch, 0)
    assert float(measured["loss"]) == pytest.approx(expected.loss.item(), rel=1e-4)
    gradient = jax.tree.map(lambda after, before: 3 * (after - before), state.params, ours.params)
    # Saved as if they were the weights, PyTorch's gradients arrive under the names that ours have.
    (3 * expected.loss).backward()
    for key, tensor in [*theirs.named_parameters(), *theirs.named_buffers()]:
        tensor.data = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        if key == "classifier.weight":
            tensor.data[:, 16:] = 0
    theirs.save_pretrained(tmp_path / "gradient")
    wanted = loading.load(name, str(tmp_path / "gradient"))[0].params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5 + 1e-3 * np.abs(b).max()), gradient, wanted)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("bit_test", {"global_padding": "same"}),
        ("bit_test", {"num_groups": 2}),
        ("resnet", {"downsample_in_bottleneck": True}),
        ("resnet", {"architecture": "resnetblur50"}),
        ("dinov2", {"model_type": "vit"}),
    ],
)
def test_settings_that_no_shape_reveals_are_checked(transformers, tmp_path, name, setting):
    reference(transformers, name, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | setting))
    with pytest.raises(InputError, match=f"config.json sets {next(iter(setting))}"):
        vitspur.load(name, tmp_path)


def test_a_dinov2_head_that_reads_the_patches_is_not_taken_for_ours(transformers, tmp_path, caplog):
    model = reference(transformers, "dinov2", tmp_path)
    model.classifier.weight.data += 1
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="without a head"):
        vitspur.load("dinov2", tmp_path).logits(PIXELS)
    assert "Leaving out the head" in caplog.text


def timm_bit(google):
    """The same tensors under timm's names."""
    tensors = {}
    for key, tensor in google.items():
        key = re.sub(r"block(\d)/unit(\d+)/", lambda m: f"stages.{int(m[1]) - 1}.blocks.{int(m[2]) - 1}.", key)
        key = key.replace("a/proj/standardized_conv2d", "downsample.conv").replace("head/conv2d", "head.fc")
        key = key.replace("root_block/standardized_conv2d", "stem.conv").replace("resnet/group_norm", "norm")
        key = re.sub(r"([abc])/(group_norm|standardized_conv2d)", lambda m: timm_layer(*m.groups()), key)
        key = re.sub(r"/(beta|bias)$", ".bias", re.sub(r"/(kernel|gamma)$", ".weight", key.removeprefix("resnet/")))
        tensors[key] = np.ascontiguousarray(tensor.transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor)
    return tensors


def timm_layer(letter, kind):
    return f"{'norm' if kind == 'group_norm' else 'conv'}{'abc'.index(letter) + 1}"


def test_bit_from_timm_has_the_same_tensors_and_timms_epsilon(tmp_path):
    google = synthetic.google_bit((3, 4, 6, 3), factor=1, seed=3)
    np.savez(tmp_path / "w.npz", **{key.replace("_conv2d/", "_conv2d_7/"): tensor for key, tensor in google.items()})
    safetensors.numpy.save_file(timm_bit(google), tmp_path / "w.safetensors")
    first, second = (loading.load("bit_s_r50x1", str(tmp_path / name))[0] for name in ("w.npz", "w.safetensors"))
    jax.tree.map(np.testing.assert_array_equal, first.params, second.params)
    assert (first.network.weight_epsilon, second.network.weight_epsilon) == (1e-10, 1e-8)

    for other in ("bit_m_r101x1", "vit_ti16", "resnet50"):
        with pytest.raises(InputError, match=r"Check model\.name"):
            loading.load(other, str(tmp_path / "w.npz"))


def test_dinov2_from_timm(tmp_path):
    tensors = synthetic.timm_vit(384, seed=0)
    scales = {f"blocks.{i}.ls{n}.gamma": np.full(384, i + n / 4, np.float32) for i in range(12) for n in (1, 2)}
    tensors |= scales | {"patch_embed.proj.weight": tensors["patch_embed.proj.weight"][..., :14, :14].copy()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    model, _ = loading.load("dinov2_s14", str(tmp_path))
    block = model.params["Transformer"]["encoderblock_10"]
    assert (model.image_size, block["attention_scale"][0], block["mlp_scale"][0]) == (196, 10.25, 10.5)


def test_each_model_carries_its_normalisation():
    for name, spec in zoo.MODELS.items():
        centred = name.startswith(("vit", "bit", "siglip", "convnext_test"))
        assert spec.normalisation.mean == ((0.5, 0.5, 0.5) if centred else (0.485, 0.456, 0.406))
        assert spec.normalisation.std == ((0.5, 0.5, 0.5) if centred else (0.229, 0.224, 0.225))


def test_a_convolutional_network_has_no_attention():
    model = vitspur.load("bit_test")
    assert model.features(PIXELS).shape == (3, 64)
    for call in (model.rollout, lambda pixels: model.logits(pixels, attention_distance=2)):
        with pytest.raises(InputError, match="no attention"):
            call(PIXELS)
    with pytest.raises(InputError, match="normalised floats"):
        model.logits(PIXELS.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("name", ["resnet", "bit_test"])
@pytest.mark.slow
def test_devices_and_micro_batches_change_nothing(birds, tmp_path, command, name):
    start, _ = loading.load(name, "random")
    rng = np.random.default_rng(0)
    tensors = {
        key: rng.uniform(0.5, 1.5, tensor.shape).astype(np.float32) if tensor.ndim == 1 else tensor
        for key, tensor in pretrained.flat_params(start).items()
    }
    names = torch_layout.timm_names(start.network)
    safetensors.numpy.save_file(torch_layout.to_torch(tensors, names), tmp_path / "w.safetensors")

    settings = {"model__name": name, "model__weights": tmp_path / "w.safetensors", "train__learning_rate": 0.003}
    assert command(*train_flags(birds, tmp_path / "one", **settings)).status == 0
    flags = train_flags(birds, tmp_path / "three", train__micro_batch_size=2, **settings)
    three = run(*flags, prelude=REGISTER_RESNET, devices=3)
    assert "2 passes of 2 images" in three.stderr
    np.testing.assert_allclose(logits(tmp_path / "three"), logits(tmp_path / "one"), atol=1e-3)

    # Saved by three devices and opened on one.
    command("export", f"--workdir={tmp_path / 'three'}", f"--output={tmp_path / 'model'}")
    for key, trained in safetensors.numpy.load_file(tmp_path / "model/model.safetensors").items():
        if not key.startswith("head"):
            assert np.array_equal(trained, tensors[key]) == key.endswith(("/mean", "/var")), key


def test_bits_recipe_lowers_the_loss(birds, tmp_path, command):
    settings = {"model__name": "bit_test", "train__steps": 40, "train__learning_rate": 0.05, "train__eval_every": 20}
    assert command(*train_flags(birds, tmp_path, "bit_m_r50x1_waterbirds", **settings)).status == 0
    read = curves(tmp_path)
    losses, rates = ([value for _, value in read[f"train/{tag}"]] for tag in ("loss", "learning_rate"))
    assert losses[0] == pytest.approx(np.log(2)), "a head of zeros"
    assert np.mean(losses[-10:]) < 0.6
    assert [rates[step] for step in (8, 16, 17, 39)] == pytest.approx([0.05, 0.05, 0.005, 0.00005])
    assert results(tmp_path)["selection"] == "best_average"


def test_bit_s_has_no_substitute_on_the_hub(no_internet, birds, tmp_path, command):
    result = command(*train_flags(birds, tmp_path / "run", model__name="bit_s_r50x1"))
    refused(result, "https://storage.googleapis.com/bit_models/BiT-S-R50x1.npz", "checkpoints/BiT-S-R50x1.npz")
    assert "hub" not in result.stderr


def test_the_list_of_models(no_internet, tmp_path):
    (tmp_path / "checkpoints/facebook/dinov2-base").mkdir(parents=True)
    (tmp_path / "checkpoints/facebook/dinov2-base/model.safetensors").touch()
    (tmp_path / "checkpoints/BiT-S-R50x3.npz").touch()
    (tmp_path / "checkpoints/timm/vit_small_patch16_224.augreg_in21k").mkdir(parents=True)
    (tmp_path / "checkpoints/timm/vit_small_patch16_224.augreg_in21k/model.safetensors").touch()
    listed = run_afresh("models", cwd=tmp_path, env={"HF_HOME": str(tmp_path / "hub")}).stdout
    assert re.search(r"\nbit_s_r50x3 +211.2M +ImageNet-1k +yes +at hand", listed)
    assert re.search(r"\nbit_m_r50x3 +211.2M +ImageNet-21k +yes +to download", listed)
    assert re.findall(r"\n(\w+) .* at hand, in", listed) == ["vit_s16", "bit_s_r50x3", "dinov2_b14"]
    assert re.findall(r"\n(\w+) .*the hub's copy", listed) == ["vit_s16"]
    assert no_internet.requests == []


def test_a_download_is_at_hand_afterwards(server):
    from vitspur.weights import locate

    spec = zoo.ModelSpec(SMALL["resnet"], zoo.IMAGENET, url=f"{server.url}/published.npz")
    (server.folder / "published.npz").write_bytes(b"weights")
    assert locate.at_hand(spec.url, spec.hub_name) is None
    assert locate.locate("", spec) == locate.at_hand(spec.url, spec.hub_name)
