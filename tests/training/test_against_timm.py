"""The paper's head, dropout and updates, against timm set up as the authors' code sets it up.

They called `create_model(drop_rate=0.1)` and `reset_classifier` in timm 0.5, whose one rate is today's two.
"""

import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

from vitspur.commands import config_flags
from vitspur.data import readers
from vitspur.data.formats import images
from vitspur.devices import sharding
from vitspur.models import layers
from vitspur.training import recipe, steps
from vitspur.weights import adapt, loading

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

AUTHORS_DROPOUT = {"pos_drop_rate": 0.1, "proj_drop_rate": 0.1}
VIT_S = "timm/vit_small_patch16_224.augreg_in21k"
SEED = 3


def test_the_new_head_is_drawn_as_pytorch_draws_a_linear_layer():
    init = config_flags.load("vit_s16_celeba", {}).model.head_init
    model, _ = loading.load("vit_test", "random")
    ours = [adapt.with_new_head(model, ("a", "b"), init, seed).params["head"] for seed in range(400)]
    torch.manual_seed(0)
    theirs = [torch.nn.Linear(12, 2).state_dict() for _ in range(400)]
    for name, torch_name in (("kernel", "weight"), ("bias", "bias")):
        drawn = np.ravel([head[name] for head in ours])
        expected = np.ravel([head[torch_name].numpy() for head in theirs])
        assert ks_2samp(drawn, expected).pvalue > 0.01
        assert np.abs(drawn).max() == pytest.approx(np.abs(expected).max(), rel=0.01)


def masks_by_step(model, pixels, num_steps, monkeypatch):
    """The dropout masks that each training step draws, in the order of the network."""
    masks = []
    draw = layers.Dropout.mask

    @jax.jit
    def of_step(step):
        step_key = jax.random.fold_in(jax.random.key(SEED), step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, np.arange(len(pixels)))
        model.network.run(model.params, pixels, dropout_keys=keys)
        return masks

    with monkeypatch.context() as patch:
        patch.setattr(layers.Dropout, "mask", lambda self, x: masks.append(draw(self, x)) or masks[-1])
        drawn = [of_step(step) for step in range(num_steps)]
    return [[np.array(mask).reshape(len(pixels), -1, mask.shape[-1]) for mask in step] for step in drawn]


def assert_trains_alike(name, weights, reference, pixels, labels, monkeypatch):
    """Gives timm our head and our masks, each at the next place where it has a dropout of its own, at its own rate."""
    config = config_flags.load("vit_s16_celeba", {"train.steps": "4", "train.warmup_steps": "1"})
    model = adapt.with_image_size(loading.load(name, str(weights))[0], pixels.shape[1])
    model = adapt.with_new_head(model, ("a", "b"), config.model.head_init, SEED)
    model = adapt.with_settings(model, **recipe.network_settings(config))
    mesh = sharding.data_mesh()
    sgd = recipe.optimizer(config)
    train_step = steps.make_train_step(model.network, model.normalisation, sgd, mesh)
    state = sharding.replicate(steps.initial_state(model.params, sgd), mesh)
    batch = sharding.BatchLayout(mesh, len(labels), len(labels)).put_train({"image": pixels, "label": labels})

    reference.reset_classifier(2)
    reference.head.weight.data = torch.tensor(model.params["head"]["kernel"].T.copy())
    reference.head.bias.data = torch.tensor(model.params["head"]["bias"])
    optimizer = torch.optim.SGD(reference.parameters(), 0.0, momentum=0.9)
    masks = []

    def drop(module, inputs, _):
        # In our last block only the class token goes on, so there its mask may as well serve for all.
        return inputs[0] * torch.tensor(masks.pop(0)) / (1 - module.p)

    for module in reference.train().modules():
        if isinstance(module, torch.nn.Dropout) and module.p:
            module.register_forward_hook(drop)

    normalised = pixels / np.float32(127.5) - 1
    rates = (0.0, 0.03, 0.0225, 0.0075)
    for rate, drawn in zip(rates, masks_by_step(model, normalised, len(rates), monkeypatch), strict=True):
        masks += drawn
        assert len(masks) == 1 + 3 * model.network.num_layers
        assert np.concatenate([mask.ravel() for mask in masks]).mean() == pytest.approx(0.9, abs=0.01)
        logits = reference(torch.tensor(normalised).permute(0, 3, 1, 2))
        assert not masks, "timm has fewer places of dropout"
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels).long())
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        state, measured = train_step(state, batch, SEED)
        assert (measured["loss"], measured["gradient_norm"]) == pytest.approx((loss.item(), norm.item()), rel=2e-3)
    np.testing.assert_allclose(state.params["head"]["kernel"].T, reference.head.weight.detach(), atol=1e-4)


def test_with_the_same_head_and_masks_a_tiny_vit_trains_as_timms(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    torch.manual_seed(0)
    shape = {"img_size": 48, "embed_dim": 12, "depth": 2, "num_heads": 2, "num_classes": 2}
    reference = timm.models.VisionTransformer(**shape, **AUTHORS_DROPOUT)
    for parameter in reference.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    pixels = np.random.default_rng(0).integers(0, 256, (16, 48, 48, 3), np.uint8)
    assert_trains_alike("vit_test", tmp_path, reference, pixels, np.arange(16) % 2, monkeypatch)


@pytest.mark.hub
@pytest.mark.longest
def test_with_the_same_head_and_masks_the_papers_vit_s_trains_as_timms_on_real_faces(real_data, monkeypatch):
    records = readers.read("celeba", str(real_data / "faces")).in_split("train")[::500][:4]
    pixels = np.stack([images.squash(images.decode(record.file), 224) for record in records])
    reference = timm.create_model(f"hf-hub:{VIT_S}", pretrained=True, **AUTHORS_DROPOUT)
    assert_trains_alike("vit_s16", VIT_S, reference, pixels, np.array([one.label for one in records]), monkeypatch)
