"""Finding, reading and refusing weights."""

import dataclasses
import json
import pickle
import shutil

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from helpers import logits, refused, results, run_afresh, train_flags
from oracles import synthetic
from PIL import Image

import vitspur
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.weights import adapt, loading, locate, torch_layout
from vitspur.weights.google import write as write_google
from vitspur.weights.pretrained import flat_params

TINY = zoo.lookup("vit_ti16")
TINY_FILE = "Ti_16-i21k-300ep-lr_0.001-aug_none-wd_0.03-do_0.0-sd_0.0.npz"
PIXELS = synthetic.pixels(224, seed=0, batch=1)


@pytest.fixture(scope="module")
def google():
    return synthetic.google_vit(192, seed=1)


@pytest.fixture(scope="module")
def timm():
    return synthetic.timm_vit(192, seed=6)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoints").mkdir()


def as_transformers(timm, prefix):
    tensors = {}
    for key, tensor in timm.items():
        if ".qkv." in key:
            for name, part in zip(("query", "key", "value"), np.split(tensor, 3), strict=True):
                tensors[key.replace("attn.qkv", f"attention.attention.{name}")] = part
        else:
            tensors[key] = tensor
    renames = {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "blocks.": "encoder.layer.",
        "norm.": "layernorm.",
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "attn.proj": "attention.output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    for old, new in renames.items():
        tensors = {key.replace(old, new): tensor for key, tensor in tensors.items()}
    return {(prefix + key).replace(f"{prefix}head.", "classifier."): tensor for key, tensor in tensors.items()}


def save_folder(folder, tensors, **config):
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Transformer/encoderblock_3/LayerNorm_2/bias": None}, "missing: Transformer/encoderblock_3/LayerNorm_2/bias"),
        ({"Transformer/posembed_input/pos_embedding": None}, "missing: Transformer/posembed_input/pos_embedding"),
        ({"head/bias": None}, "unexpected: head/kernel"),
        ({"dist_token": np.zeros(3, np.float32)}, "unexpected: dist_token"),
        ({"cls": np.zeros((1, 1, 384), np.float32)}, r"wrong shape: cls is \(1, 1, 384\), not \(1, 1, 192\)"),
        ({"cls": np.full((1, 1, 192), np.nan, np.float32)}, "not finite: cls"),
        ({"cls": np.zeros((1, 1, 192), np.int8)}, "cls is not an array of floating-point"),
        ({"cls": np.array([{}], object)}, "allow_pickle=False"),
    ],
)
def test_keys_match_strictly(google, change, message):
    np.savez("w.npz", **{key: tensor for key, tensor in (google | change).items() if tensor is not None})
    with pytest.raises(InputError, match=message):
        vitspur.load("vit_ti16", "w.npz")


def test_weights_of_another_size_are_refused_in_the_files_own_names(timm):
    safetensors.numpy.save_file(timm, "w.safetensors")
    with pytest.raises(InputError, match=r"(?s)model\.name.*cls_token is \(1, 1, 192\), not \(1, 1, 384\)"):
        vitspur.load("vit_s16", "w.safetensors")


def test_files_that_are_not_weights(google, timm, tmp_path):
    np.savez("whole.npz", **google)
    files = {
        "cut.npz": ((tmp_path / "whole.npz").read_bytes()[:100_000], "cut short"),
        "cut.safetensors": (safetensors.numpy.save(timm)[:100_000], "cut short"),
        "empty.npz": (b"", "Cannot read"),
        "page.npz": (b"<!DOCTYPE html><html>Quota exceeded</html>", "is a web page"),
        "lfs.safetensors": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        "model.pth": (pickle.dumps({}), "pickle"),
    }
    for name, (content, message) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}.*{message}|{message}.*{name}"):
            vitspur.load("vit_ti16", name)
    with pytest.raises(InputError, match=r"there is no file checkpoints/absent\.npz"):
        vitspur.load("vit_ti16", "checkpoints/absent.npz")


def test_transformers_layout_follows_its_config(timm, tmp_path):
    reference = vitspur.load("vit_ti16", save_folder(tmp_path / "timm", timm)).logits(PIXELS)
    tensors = as_transformers(timm, "vit.")
    labels = {str(index): f"class {index}" for index in range(10)}

    same = vitspur.load("vit_ti16", save_folder(tmp_path / "a", tensors, layer_norm_eps=1e-6, id2label=labels))
    np.testing.assert_array_equal(same.logits(PIXELS), reference)
    assert same.class_names[3] == "class 3"

    tanh = vitspur.load("vit_ti16", save_folder(tmp_path / "b", tensors, hidden_act="gelu_new"))
    assert (tanh.network.gelu, tanh.network.norm_epsilon) == ("tanh", 1e-12)
    with pytest.raises(InputError, match="6 attention heads"):
        vitspur.load("vit_ti16", save_folder(tmp_path / "c", tensors, num_attention_heads=6))
    with pytest.raises(InputError, match="relu"):
        vitspur.load("vit_ti16", save_folder(tmp_path / "d", tensors, hidden_act="relu"))


def test_headless_weights_give_features_but_no_classes(timm, tmp_path):
    reference = vitspur.load("vit_ti16", save_folder(tmp_path / "timm", timm)).features(PIXELS)
    tensors = {key.replace("classifier", "pooler.dense"): tensor for key, tensor in as_transformers(timm, "").items()}
    model = vitspur.load("vit_ti16", save_folder(tmp_path / "headless", tensors, layer_norm_eps=1e-6))
    np.testing.assert_array_equal(model.features(PIXELS), reference)
    with pytest.raises(InputError, match="without a head"):
        model.logits(PIXELS)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_files(timm, dtype):
    safetensors.numpy.save_file({key: tensor.astype(dtype) for key, tensor in timm.items()}, "half.safetensors")
    loaded, _ = loading.load("vit_ti16", "half.safetensors")
    assert loaded.params["cls"].dtype == np.float32
    np.testing.assert_array_equal(loaded.params["cls"], timm["cls_token"].astype(dtype).astype(np.float32))


def test_normalisation_follows_the_weights_own_config(timm, tmp_path):
    mean = np.array([0.485, 0.456, 0.406])
    std = np.array([0.229, 0.224, 0.225])
    save_folder(tmp_path / "timm", timm, pretrained_cfg={"mean": list(mean), "std": list(std)})
    save_folder(tmp_path / "transformers", as_transformers(timm, "vit."))
    stated = {"image_mean": list(mean), "image_std": list(std)}
    (tmp_path / "transformers/preprocessor_config.json").write_text(json.dumps(stated))
    save_folder(tmp_path / "silent", timm)
    white = [Image.new("RGB", (5, 5), "white")]
    for folder, expected in {"timm": (1 - mean) / std, "transformers": (1 - mean) / std, "silent": 1}.items():
        np.testing.assert_allclose(vitspur.load("vit_ti16", folder).preprocess(white)[0, 0, 0], expected, rtol=1e-6)


def test_a_preprocessor_that_switches_a_step_off(timm, tmp_path):
    save_folder(tmp_path / "model", as_transformers(timm, "vit."))
    stated = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    path = tmp_path / "model/preprocessor_config.json"
    path.write_text(json.dumps(stated | {"do_normalize": False}))
    pixels = vitspur.load("vit_ti16", "model").preprocess([Image.new("RGB", (5, 5), (0, 51, 255))])
    np.testing.assert_allclose(pixels[0, 0, 0], [0, 0.2, 1], rtol=1e-6)
    path.write_text(json.dumps(stated | {"do_rescale": False}))
    with pytest.raises(InputError, match="scales pixels by 1,"):
        vitspur.load("vit_ti16", "model")


def test_download_once(google, server):
    np.savez(server.folder / "mine.npz", **google)
    for _ in range(2):
        loaded, origin = loading.load("vit_ti16", f"{server.url}/mine.npz")
    np.testing.assert_array_equal(loaded.params["cls"], google["cls"])
    assert server.requests == ["/mine.npz"]
    assert not origin.paper


def test_failed_downloads_are_not_kept(google, server):
    url = f"{server.url}/flaky.npz"
    with pytest.raises(InputError, match=r"(?s)404.*checkpoints/flaky\.npz"):
        loading.load("vit_ti16", url)
    (server.folder / "flaky.npz").write_text("\n<!DOCTYPE html><p>Too many users have downloaded this file.")
    with pytest.raises(InputError, match="web page"):
        loading.load("vit_ti16", url)
    np.savez(server.folder / "flaky.npz", **google)
    server.cut_after = 1000
    with pytest.raises(InputError, match="Cannot download"):
        loading.load("vit_ti16", url)
    server.cut_after = None
    np.testing.assert_array_equal(loading.load("vit_ti16", url)[0].params["cls"], google["cls"])


def test_unreachable_default_weights(server, birds, tmp_path):
    nowhere = {"https_proxy": server.url, "HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
    refused(
        run_afresh(*train_flags(birds, "run", model__name="vit_ti16"), env=nowhere),
        f"https://storage.googleapis.com/vit_models/augreg/{TINY_FILE}",
        str(tmp_path / "checkpoints" / TINY_FILE),
        str(tmp_path / "checkpoints" / TINY.hub_name),
    )
    assert server.requests[0] == "storage.googleapis.com:443" and any(TINY.hub_name in path for path in server.requests)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["vit_test", "bit_test"])
@pytest.mark.slow
def test_the_hubs_copy_stands_in_for_googles_file(name, server, birds, tmp_path, command, monkeypatch):
    spec = dataclasses.replace(zoo.lookup(name), url=f"{server.url}/published.npz", hub_name="timm/copy", image_size=32)
    monkeypatch.setitem(zoo.MODELS, name, spec)
    model, _ = loading.load(name, "random")
    small = jax.tree.map(lambda tensor: tensor / 1000 if tensor.ndim == 4 else tensor, model.params)  # Epsilon counts.
    write_google(model := dataclasses.replace(model, params=small), tmp_path / "published.npz")
    save_folder(tmp_path / "copy", torch_layout.to_torch(flat_params(model), torch_layout.timm_names(model.network)))
    monkeypatch.setattr(locate, "_from_hub", lambda _: tmp_path / "copy/model.safetensors")

    pixels = synthetic.pixels(32, seed=0)
    by_default, googles, timms = (vitspur.load(name, w).logits(pixels) for w in ("", "published.npz", "timm/copy"))
    np.testing.assert_array_equal(by_default, googles)
    assert np.abs(by_default - timms).max() > 1e-5

    flags = train_flags(birds, "run", model__name=name, model__gelu="auto")
    printed = command(*flags)
    assert "Google's file cannot be reached" in printed.stderr
    assert "Weights: the hub's copy of Google's file, timm/copy, the paper's." in printed.stdout

    # Google's file can now be had. A new run takes it, and the stored one keeps its source.
    shutil.copy(tmp_path / "published.npz", server.folder)
    assert (
        f"Weights: {spec.url}, the paper's."
        in command(*train_flags(birds, "new", model__name=name, model__gelu="auto")).stdout
    )
    (tmp_path / "run/results.json").unlink()
    shutil.rmtree(tmp_path / "run/checkpoints/12")
    assert "the hub's copy" in command(*flags).stdout
    np.testing.assert_array_equal(logits(tmp_path / "run"), logits(tmp_path / "new"))


def test_unknown_hub_name(server, birds, tmp_path):
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
    result = run_afresh(*train_flags(birds, "run", model__weights="nobody/nothing"), env=hub)
    refused(result, "nobody/nothing", str(tmp_path / "checkpoints/nobody/nothing"))
    assert server.requests


def test_checkpoints_folder_comes_before_a_download(no_internet, google, timm, tmp_path):
    np.savez(tmp_path / "checkpoints" / TINY_FILE, **google)
    loaded, origin = loading.load("vit_ti16", "")
    np.testing.assert_array_equal(loaded.params["cls"], google["cls"])
    assert not origin.paper, "the name is right, but the paper's file has 21,843 classes"

    save_folder(tmp_path / "checkpoints" / TINY.hub_name, timm)
    np.testing.assert_array_equal(loading.load("vit_ti16", TINY.hub_name)[0].params["cls"], timm["cls_token"])
    assert no_internet.requests == []


def test_only_the_published_weights_are_labelled_the_papers(no_internet, command, birds, tmp_path):
    tensors = synthetic.google_vit(192, seed=1, classes=21_843)
    np.savez(tmp_path / "checkpoints" / TINY_FILE, **tensors)
    np.savez("other.npz", **tensors)
    assert not loading.load("vit_ti16", "other.npz")[1].paper

    result = command(*train_flags(birds, "run", model__name="vit_ti16", train__steps=1, train__frozen=True))
    assert f"{TINY_FILE}, the paper's." in result.stdout
    assert results(tmp_path / "run")["paper"] == {"weights": True, "data": False, "recipe": False}
    network = json.loads((tmp_path / "run/config.json").read_text())["provenance"]["network"]
    assert (network["gelu"], network["num_classes"]) == ("erf", 2), "the recipe's GELU, not the file's"


def test_new_head():
    np.savez("w.npz", **synthetic.google_vit(192, seed=2, pre_logits=True))
    stored, _ = loading.load("vit_ti16", "w.npz")
    zeros = adapt.with_new_head(stored, ("a", "b", "c"), "zeros", seed=0)
    assert "pre_logits" not in zeros.params
    assert zeros.params["head"]["kernel"].shape == (192, 3)
    assert not any(tensor.any() for tensor in zeros.params["head"].values())

    first, again, other = (
        adapt.with_new_head(stored, ("a", "b"), "uniform", seed).params["head"] for seed in (0, 0, 1)
    )
    assert 0.98 < np.abs(first["kernel"]).max() * np.sqrt(192) <= 1
    assert first["bias"].all()
    assert (first["kernel"] == again["kernel"]).all()
    assert (first["kernel"] != other["kernel"]).all()


def test_the_api_refuses_what_it_would_misread(tmp_path):
    model = vitspur.load("vit_test", image_size=32)
    for pixels in (np.zeros((1, 32, 32, 3), np.uint8), np.zeros((1, 3, 32, 32)), np.zeros((1, 48, 48, 3))):
        with pytest.raises(InputError, match="normalised floats"):
            model.logits(pixels)
    with pytest.raises(InputError, match=r"absent\.jpg"):
        model.predict([tmp_path / "absent.jpg"])
    with pytest.raises(InputError, match="Use 96 or 112"):
        vitspur.load("vit_test", image_size=100)


def test_long_inputs_keep_their_order():
    model = vitspur.load("vit_test", image_size=32)
    pixels = synthetic.pixels(32, seed=0, batch=35)
    one_by_one = np.concatenate([model.logits(image[None]) for image in pixels])
    np.testing.assert_allclose(model.logits(pixels), one_by_one, atol=1e-5)
