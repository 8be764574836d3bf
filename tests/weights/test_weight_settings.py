"""Each setting beside a model's weights is followed, or refused by name. Prefixes and shards change nothing."""

import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import vitspur
from vitspur.errors import InputError

PIXELS = np.random.default_rng(1).standard_normal((2, 32, 32, 3), np.float32)
TIMM = {"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {}}


def timm_tensors():
    """Those of `vit_test`, under timm's names."""
    block = {"norm1": (12,), "attn.qkv": (36, 12), "attn.proj": (12, 12)}
    block |= {"norm2": (12,), "mlp.fc1": (48, 12), "mlp.fc2": (12, 48)}
    layers = {f"blocks.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    shapes = {"cls_token": (1, 1, 12), "pos_embed": (1, 5, 12)}
    rng = np.random.default_rng(0)
    for name, shape in (layers | {"patch_embed.proj": (12, 3, 16, 16), "norm": (12,), "head": (2, 12)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {key: 0.3 * rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}


def saved(folder, config=TIMM, rename=str):
    folder.mkdir(exist_ok=True)
    tensors = {rename(key): tensor for key, tensor in timm_tensors().items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return vitspur.load("vit_test", saved(tmp_path_factory.mktemp("plain"))).logits(PIXELS)


@pytest.mark.parametrize("form", ["module.{}", "_orig_mod.{}", "model.{}", "module._orig_mod.model.{}"])
def test_a_wrappers_prefix_changes_nothing(tmp_path, expected, form):
    np.testing.assert_array_equal(
        vitspur.load("vit_test", saved(tmp_path, rename=form.format)).logits(PIXELS), expected
    )


def test_shards_load_by_their_folder_their_index_or_any_one(tmp_path, expected):
    tensors = timm_tensors()
    places = {key: f"model-0000{1 + row % 2}-of-00002.safetensors" for row, key in enumerate(tensors)}
    for name in (names := sorted(set(places.values()))):
        safetensors.numpy.save_file({key: tensors[key] for key in tensors if places[key] == name}, tmp_path / name)
    (index := tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for given in (tmp_path, index, tmp_path / names[1]):
        np.testing.assert_array_equal(vitspur.load("vit_test", given).logits(PIXELS), expected)
    (tmp_path / names[0]).unlink()
    with pytest.raises(InputError, match=f"lacks {names[0]}"):
        vitspur.load("vit_test", tmp_path)
    index.write_text(json.dumps({"weight_map": {"head.bias": "../elsewhere.safetensors"}}))
    with pytest.raises(InputError, match="Only safetensors beside it"):
        vitspur.load("vit_test", tmp_path)


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"global_pool": "avg"}, "global_pool"),
        ({"model_args": {"global_pool": "avg"}}, "global_pool"),
        ({"model_args": {"num_heads": 3}}, "num_heads"),
        ({"model_args": {"act_layer": "relu"}}, "act_layer"),
        ({"architecture": "vit_base_patch16_clip_quickgelu_224"}, "architecture"),
        ({"auto_map": {"AutoModel": "mine.Net"}}, "auto_map"),
    ],
)
def test_a_setting_that_would_change_the_logits_is_refused_by_name(tmp_path, setting, named):
    with pytest.raises(InputError, match=f"sets {named}"):
        vitspur.load("vit_test", saved(tmp_path, TIMM | setting))


def test_settings_for_training_alone_are_accepted(tmp_path, expected):
    config = TIMM | {"global_pool": "token", "model_args": {"drop_path_rate": 0.1, "num_heads": 2}}
    np.testing.assert_array_equal(vitspur.load("vit_test", saved(tmp_path, config)).logits(PIXELS), expected)


@pytest.mark.parametrize("flat", [False, True])
def test_normalisation_and_class_names_are_followed_in_both_of_timms_layouts(tmp_path, flat):
    stated = {"mean": [0, 0, 0], "std": [1, 0.5, 0.25]}
    names = ["cat", "dog"]
    config = stated | {"labels": names} if flat else {"pretrained_cfg": stated, "label_names": names}
    model = vitspur.load("vit_test", saved(tmp_path, {"architecture": TIMM["architecture"]} | config))
    assert model.class_names == ("cat", "dog")
    np.testing.assert_allclose(model.preprocess([Image.new("RGB", (8, 8), "white")])[0, 0, 0], [1, 2, 4], atol=1e-6)


def test_a_centre_crop_is_followed_unless_asked_otherwise(tmp_path, caplog):
    framing = {"input_size": [3, 32, 32], "crop_pct": 0.9, "crop_mode": "center", "interpolation": "bicubic"}
    framing |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    folder = saved(tmp_path, TIMM | {"pretrained_cfg": framing})
    wide = Image.new("RGB", (108, 36), "white")
    wide.paste("black", (34, 0, 74, 36))
    assert vitspur.load("vit_test", folder, preprocessing="own").preprocess([wide]).max() == -1
    squashed = vitspur.load("vit_test", folder, preprocessing="squash").preprocess([wide])
    assert squashed.max() == 1 and not caplog.text
    assert vitspur.load("vit_test", folder).preprocess([wide]).max() == -1
