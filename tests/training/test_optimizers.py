"""AdamW and frozen parts, against PyTorch and through the command."""

import signal

import jax
import numpy as np
import pytest
from flax import traverse_util
from helpers import STEPS, after_step, assert_identical, logits, refused, run, run_afresh, train_flags

import vitspur
from vitspur.commands import config_flags
from vitspur.data import readers
from vitspur.data.formats import images
from vitspur.devices import sharding
from vitspur.models import parts, zoo
from vitspur.training import memory, recipe, steps
from vitspur.weights import adapt, loading, pretrained, torch_layout

ADAMW = {"train__optimizer": "adamw", "train__learning_rate": 0.001, "train__weight_decay": 0.5}
TINY = {
    "vit_tiny_patch16_224": {"img_size": 32, "embed_dim": 12, "depth": 2, "num_heads": 2},
    "convnext_tiny": {"depths": (1, 2, 1, 1), "dims": (4, 8, 8, 8)},
}


def assert_adamw_follows_pytorch(name, reference, batches, rate, freeze="", micro_batch=3):
    import timm.optim
    import torch

    settings = {"train.steps": "20", "train.warmup_steps": "4", "train.learning_rate": str(rate)}
    settings |= {"train.optimizer": "adamw", "train.weight_decay": "2", "train.freeze": freeze}
    config = config_flags.load("quickstart", settings | {"data.image_size": str(batches[0][0].shape[1])})
    model = adapt.with_image_size(loading.load(name, "")[0], config.data.image_size)
    model = adapt.with_new_head(model, ("a", "b"), "uniform", 0)
    frozen = recipe.frozen(config, model.network)
    mesh = sharding.data_mesh()
    adamw = recipe.optimizer(config, frozen)
    step = steps.make_train_step(model.network, zoo.CENTRED, adamw, mesh, frozen=frozen)
    state = sharding.replicate(steps.initial_state(model.params, adamw), mesh)

    names = torch_layout.timm_names(model.network)
    start = torch_layout.to_torch(pretrained.flat_params(model), names)
    reference.reset_classifier(2)
    reference.load_state_dict({key: torch.tensor(value) for key, value in start.items()})
    for key, parameter in reference.named_parameters():
        parameter.requires_grad = not (freeze and key.startswith(("patch_embed", "pos_embed", "cls_token", "stem")))
    optimizer = timm.optim.create_optimizer_v2(reference, "adamw", rate, weight_decay=2)  # It picks what decays.
    shares = np.concatenate([np.arange(4) / 4, (1 + np.cos(np.pi * np.arange(16) / 16)) / 2])
    for share, (pixels, labels) in zip(shares, batches, strict=True):
        outputs = reference(torch.tensor(pixels / np.float32(127.5) - 1).permute(0, 3, 1, 2))
        loss = torch.nn.functional.cross_entropy(outputs, torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = share * rate
        optimizer.step()
        layout = sharding.BatchLayout(mesh, len(labels), micro_batch)
        state, measured = step(state, layout.put_train({"image": pixels, "label": labels}), 0)
        assert measured["loss"] == pytest.approx(loss.item(), rel=2e-3)
        # On the real ViT, PyTorch's own norm is up to 0.4% from what it gets in float64.
        assert measured["gradient_norm"] == pytest.approx(norm.item(), rel=0.02)

    ours = torch_layout.to_torch(traverse_util.flatten_dict(jax.device_get(state.params), sep="/"), names)
    for key, theirs in reference.state_dict().items():
        if not key.endswith("qkv.bias"):  # The key's bias has no gradient but rounding's, which Adam blows up.
            assert np.linalg.norm(ours[key] - theirs.numpy()) <= 0.02 * np.linalg.norm(theirs.numpy() - start[key]), key


@pytest.mark.parametrize(("architecture", "freeze"), [("vit_tiny_patch16_224", ""), ("convnext_tiny", "embedding")])
@pytest.mark.slow
def test_twenty_steps_of_adamw_follow_pytorch(architecture, freeze, tmp_path):
    torch = pytest.importorskip("torch")
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    reference = timm.create_model(architecture, **TINY[architecture])
    for parameter in reference.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    timm.models._hub.save_for_hf(reference, tmp_path, model_args=TINY[architecture], safe_serialization=True)
    rng = np.random.default_rng(0)
    batches = [(rng.integers(0, 256, (5, 32, 32, 3), np.uint8), rng.integers(0, 2, 5)) for _ in range(20)]
    assert_adamw_follows_pytorch(str(tmp_path), reference, batches, 0.003, freeze)


@pytest.mark.hub
@pytest.mark.longest
@pytest.mark.parametrize("name", ["timm/vit_small_patch16_224.augreg_in21k", "timm/convnext_tiny.fb_in22k"])
def test_twenty_steps_of_adamw_follow_pytorch_on_real_weights_and_faces(name, real_data, as_users_compile):
    timm = pytest.importorskip("timm")
    records = readers.read("celeba", str(real_data / "faces")).in_split("train")[::40][:80]
    pixels = np.stack([images.squash(images.decode(record.file), 64) for record in records])
    labels = np.array([record.label for record in records])
    reference = timm.create_model(name.removeprefix("timm/"), **({"img_size": 64} if "vit" in name else {}))
    batches = [(pixels[start::20], labels[start::20]) for start in range(20)]
    assert_adamw_follows_pytorch(name, reference, batches, 3e-5, micro_batch=4)


@pytest.fixture(scope="module")
def with_adamw(birds, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("adamw") / "run"
    done = run(*train_flags(birds, workdir, **ADAMW, train__freeze="embedding"))
    assert done.status == 0, done.stderr
    return workdir


@pytest.mark.slow
def test_a_killed_adamw_run_resumes_bit_for_bit(with_adamw, birds, tmp_path):
    flags = train_flags(birds, tmp_path / "run", **ADAMW, train__freeze="embedding")
    assert run(*flags, prelude=after_step(10, "os.kill(os.getpid(), signal.SIGKILL)")).status == -signal.SIGKILL
    assert "Resuming from step" in run(*flags).stderr
    assert_identical(tmp_path / "run", with_adamw)
    refused(run(*flags, "--config.train.optimizer=sgd"), "train.optimizer: 'adamw' there")


@pytest.mark.slow
def test_sharded_weights_and_passes_do_not_change_an_adamw_run(with_adamw, birds, tmp_path):
    divided = {"train__shard_weights": True, "train__micro_batch_size": 2, "train__freeze": "embedding"}
    done = run_afresh(*train_flags(birds, tmp_path / "run", **ADAMW, **divided), env={"JAX_NUM_CPU_DEVICES": "2"})
    assert "2 x cpu" in done.stderr and "3 passes" in done.stderr
    np.testing.assert_allclose(logits(tmp_path / "run"), logits(with_adamw), atol=2e-4)


def test_a_frozen_part_stays_as_it_is_under_decay_and_the_rest_moves(with_adamw, command, tmp_path):
    assert command("export", f"--workdir={with_adamw}", f"--output={tmp_path / 'model'}").status == 0
    before = pretrained.flat_params(adapt.with_image_size(loading.load("vit_test", "random")[0], 32))
    after = traverse_util.flatten_dict(vitspur.load(tmp_path / "model").params, sep="/")
    same = {key for key in after if np.array_equal(before[key], after[key])}
    assert same == {"cls", "embedding/kernel", "embedding/bias", pretrained.POSITIONS}
    assert (with_adamw / "checkpoints" / str(STEPS)).exists()


@pytest.mark.parametrize("name", ["vit_test", "bit_test", "convnext_test", "resnet50", "siglip_b16"])
def test_each_family_has_each_part(name):
    network = zoo.lookup(name).network.clone(num_classes=2)
    paths = pretrained.flat_shapes(network, 32)
    last = len(parts.block_paths(network)) - 1
    named = {part: parts.paths_in(network, [part], paths) for part in ("embedding", "head", f"block0-{last}", "norms")}
    assert all(named.values())
    assert not named["embedding"] & named[f"block0-{last}"]
    assert all(len(paths[path]) == 1 for path in named["norms"])
    assert not [path for path in paths.keys() - set().union(*named.values()) if "pool" not in path.lower()]
    assert not parts.paths_in(network, ["block1"], paths) & parts.paths_in(
        network, ["block0", f"block{last}"][:last], paths
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train__freeze": "embeding"}, "embedding"),
        ({"train__freeze": "block2"}, "block0 to block1"),
        ({"train__freeze": "head", "model__head_init": "zeros"}, "head of zeros"),
        ({"train__freeze": "head,norms,embedding,block0-1"}, "nothing to train"),
        ({"train__freeze": "norms", "train__frozen": True}, "Set one of them"),
        ({"train__optimizer": "adam"}, "adamw"),
    ],
)
def test_what_cannot_train_is_refused(command, birds, tmp_path, settings, message):
    refused(command(*train_flags(birds, tmp_path / "run", **settings)), message)
    assert not (tmp_path / "run").exists()


def test_the_memory_estimate_counts_adamws_second_moment_and_spares_frozen_blocks():
    network = zoo.lookup("vit_test").network
    mesh = sharding.data_mesh()
    shapes = pretrained.flat_shapes(network, 32)
    plain = memory.estimate_memory(network, 32, mesh)
    adamw = memory.estimate_memory(network, 32, mesh, "adamw", parts.paths_in(network, ["embedding", "block0"], shapes))
    assert adamw.fixed - plain.fixed == 4 * sum(map(np.prod, shapes.values()))
    assert adamw.per_image < 0.7 * plain.per_image
