"""A model that is named by its folder or hub name, against its own library."""

import json
import shutil

import numpy as np
import pytest
from helpers import logits, predictions, refused, train_flags

import vitspur
from vitspur.data.formats import images
from vitspur.models import zoo
from vitspur.weights import architectures, for_transformers, loading, naming

VIT = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 32, "patch_size": 8}
IN_TRANSFORMERS = [
    ("ViT", VIT | {"intermediate_size": 20}),
    ("DeiT", VIT | {"intermediate_size": 20}),
    ("Dinov2", VIT | {"use_swiglu_ffn": True}),
    ("Dinov2WithRegisters", VIT | {"num_register_tokens": 3}),
    ("ConvNext", {"num_stages": 3, "hidden_sizes": [4, 8, 12], "depths": [1, 2, 1], "layer_norm_eps": 0.1}),
]
SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 3}
IN_TIMM = [
    ("deit3_small_patch16_224", SMALL),
    ("deit_tiny_distilled_patch16_224", SMALL),
    ("vit_small_patch14_reg4_dinov2", SMALL),
    ("vit_giant_patch14_dinov2", SMALL),
    ("convnext_base", {"depths": (1, 1, 2, 1), "dims": (4, 8, 8, 12)}),
]
PIXELS = np.random.default_rng(0).standard_normal((2, 32, 32, 3), np.float32)


def scrambled(model):
    import torch

    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def for_torch(pixels):
    import torch

    return torch.tensor(pixels).permute(0, 3, 1, 2)


def saved(transformers, folder, kind, shape):
    config = getattr(transformers, f"{kind}Config")(**shape, num_labels=3, attn_implementation="eager")
    model = scrambled(getattr(transformers, f"{kind}ForImageClassification")(config))
    if kind.startswith("Dinov2"):
        model.classifier.weight.data[:, 12:] = 0
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(("kind", "shape"), IN_TRANSFORMERS)
def test_transformers_folders_compute_as_there_and_go_back(transformers, tmp_path, kind, shape):
    expected = saved(transformers, tmp_path / "in", kind, shape)(for_torch(PIXELS)).logits.detach()
    np.testing.assert_allclose(vitspur.load(tmp_path / "in", image_size=32).logits(PIXELS), expected, atol=2e-5)
    for_transformers.write(loading.load(str(tmp_path / "in"), "")[0], tmp_path / "out")
    back, report = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values())
    np.testing.assert_allclose(back(for_torch(PIXELS)).logits.detach(), expected, atol=2e-5)


@pytest.mark.parametrize(("architecture", "shape"), IN_TIMM)
def test_timms_folders_compute_as_there(tmp_path, architecture, shape):
    timm = pytest.importorskip("timm")
    reference = scrambled(timm.create_model(architecture, num_classes=3, **shape))
    timm.models._hub.save_for_hf(reference, tmp_path, model_args=shape, safe_serialization=True)
    tokens = reference.forward_features(for_torch(PIXELS))
    expected = tokens[:, 0] if tokens.ndim == 3 else reference.forward_head(tokens, pre_logits=True)
    np.testing.assert_allclose(vitspur.load(tmp_path, image_size=32).features(PIXELS), expected.detach(), atol=2e-5)


@pytest.mark.parametrize(
    "name",
    ["vit_b32", "vit_l16", "convnext_s", "convnext_b", "deit3_medium_patch16_224", "vit_giant_patch14_reg4_dinov2"],
)
def test_shapes_are_timms(name):
    timm = pytest.importorskip("timm")
    torch = pytest.importorskip("torch")
    architecture = zoo.MODELS[name].hub_name.removeprefix("timm/") if name in zoo.MODELS else name
    with torch.device("meta"):
        reference = timm.create_model(architecture)
    network = architectures.network({"architecture": architecture, "pretrained_cfg": {}}, None)
    if name in zoo.MODELS:
        assert zoo.MODELS[name].network == network.clone(num_classes=reference.num_classes)
    if "convnext" in name:
        assert network.units == tuple(len(stage.blocks) for stage in reference.stages)
    else:
        block = reference.blocks[0]
        assert (network.num_layers, network.num_heads) == (len(reference.blocks), block.attn.num_heads)
        assert network.mlp_dim == block.mlp.fc2.in_features
    assert network.hidden_size == reference.num_features


def test_registers_carry_attention_and_take_no_place_in_the_map(transformers, tmp_path):
    reference = saved(transformers, tmp_path, *IN_TRANSFORMERS[3])
    flow = np.eye(20)
    for layer in reference(for_torch(PIXELS), output_attentions=True).attentions:
        flow = (layer.detach().numpy().mean(axis=1) + np.eye(20)) / 2 @ flow
    tokens = [0, *range(4, 20)]
    model = vitspur.load(tmp_path, image_size=32)
    np.testing.assert_allclose(model.rollout(PIXELS), flow[:, tokens][:, :, tokens], atol=1e-5)
    np.testing.assert_allclose(model.logits(PIXELS, attention_distance=3), model.logits(PIXELS), atol=1e-5)
    smaller = PIXELS[:, :24, :24]
    expected = reference(for_torch(smaller)).logits.detach()
    np.testing.assert_allclose(vitspur.load(tmp_path, image_size=24).logits(smaller), expected, atol=2e-5)


@pytest.mark.parametrize(("kind", "shape"), IN_TRANSFORMERS[3:])
@pytest.mark.slow
def test_a_folder_trains_and_its_run_and_export_open_without_it(transformers, command, birds, here, kind, shape):
    saved(transformers, here / "private/vit_b16", kind, shape)
    settings = {"model__name": here / "private/vit_b16", "train__steps": 2, "eval__attention_distances": 1}
    done = command(*train_flags(birds, "run", **settings, eval__analyses="rollout,masked_attention"))
    assert done.status == 0, done.stderr
    assert str(here) not in (here / "run/report.html").read_text()
    shutil.rmtree(here / "private")

    assert command("eval", "--workdir=run", "--config.eval.splits=train").status == 0
    assert command("export", "--workdir=run", "--output=model", "--format=transformers,jax").status == 0
    assert str(here) not in (here / "model/config.json").read_text()
    model = vitspur.load("model")
    pixels = model.preprocess(birds / row["id"] for row in predictions(here / "run"))
    np.testing.assert_allclose(model.logits(pixels), logits(here / "run"), atol=1e-4)
    theirs = transformers.AutoModelForImageClassification.from_pretrained("model/transformers")
    np.testing.assert_allclose(theirs(for_torch(pixels)).logits.detach(), logits(here / "run"), atol=1e-4)
    assert naming.spec("model").network.hidden_size == 12
    assert command("predict", "--model=model", birds / "001.Bird/1.jpg").status == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "its model_type is swin"),
        ({"model_type": "vit", "num_hidden_layers": 10**9}, "the limit is 1,000"),
        ({"model_type": "vit", "num_attention_heads": 0}, "positive whole numbers"),
        ({"model_type": "convnext", "depths": [1]}, "one width for each"),
        ({"provenance": {}}, "vitspur export"),
        ({}, "not a folder that"),
    ],
)
def test_a_folder_of_something_else_is_refused(command, birds, here, config, message):
    (here / "model").mkdir()
    (here / "model/config.json").write_text(json.dumps(config))
    refused(command(*train_flags(birds, "run", model__name="model")), message)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["convnext_t", "facebook/dinov2-with-registers-small"])
def test_real_weights_match_their_library_to_3e_4(transformers, real_data, as_users_compile, name):
    timm = pytest.importorskip("timm")
    model = vitspur.load(name, image_size=224)
    pixels = model.preprocess(images.decode(path) for path in sorted((real_data / "photos").glob("*.jpg"))[:2])
    if name == "convnext_t":
        actual = model.logits(pixels)
        expected = timm.create_model(f"hf-hub:{zoo.MODELS[name].hub_name}", pretrained=True).eval()(for_torch(pixels))
    else:
        actual = model.features(pixels)
        expected = transformers.AutoModel.from_pretrained(name)(for_torch(pixels)).pooler_output
    np.testing.assert_allclose(actual, expected.detach(), atol=3e-4)
