"""The jitted steps, against plain references."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from vitspur.devices import evaluation, sharding, streams
from vitspur.models import layers, zoo
from vitspur.training import optimizers, steps
from vitspur.training.memory import estimate_memory
from vitspur.weights import adapt, loading

SIZE = 32


@pytest.fixture(scope="module")
def model():
    random, _ = loading.load("vit_test", "random")
    return adapt.with_settings(adapt.with_image_size(random, SIZE), gelu="erf")


def make_batch(count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "image": rng.integers(0, 256, (count, SIZE, SIZE, 3), np.uint8),
        "label": rng.integers(0, 2, count, np.int32),
        "attribute": rng.integers(0, 3, count, np.int32),
    }


def train(model, batches, *, micro_batch, clip_norm=0.0, dropout=0.0, rate=0.1, seed=0):
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: rate, clip_norm)
    step = steps.make_train_step(model.network.clone(dropout_rate=dropout), zoo.CENTRED, sgd, mesh)
    state = jax.device_put(steps.initial_state(model.params, sgd), sharding.replicated(mesh))
    log = []
    for batch in batches:
        state, measured = step(
            state, sharding.BatchLayout(mesh, len(batch["label"]), micro_batch).put_train(batch), seed
        )
        log.append({name: float(value) for name, value in measured.items()})
    return state.params, log


def assert_same_updates(model, actual, expected):
    """To rounding, which scales with how far the weights moved."""
    start, actual, expected = (ravel_pytree(params)[0] for params in (model.params, actual, expected))
    assert jnp.linalg.norm(actual - expected) < 1e-3 * jnp.linalg.norm(expected - start)


def textbook_logits(params, images):
    """A ViT from Flax's stock layers, with none of the shortcuts taken for speed."""

    def layer(module, weights, x):
        return module.apply({"params": weights}, x)

    x = layer(nn.Conv(12, (16, 16), strides=16), params["embedding"], images / 127.5 - 1).reshape(len(images), -1, 12)
    encoder = params["Transformer"]
    x = jnp.concatenate([jnp.tile(params["cls"], (len(x), 1, 1)), x], 1) + encoder["posembed_input"]["pos_embedding"]
    for block in (encoder["encoderblock_0"], encoder["encoderblock_1"]):
        y = layer(nn.LayerNorm(), block["LayerNorm_0"], x)
        x += layer(nn.MultiHeadDotProductAttention(2), block["MultiHeadDotProductAttention_0"], y)
        y = layer(nn.Dense(48), block["MlpBlock_0"]["Dense_0"], layer(nn.LayerNorm(), block["LayerNorm_1"], x))
        x += layer(nn.Dense(12), block["MlpBlock_0"]["Dense_1"], nn.gelu(y, approximate=False))
    return layer(nn.Dense(2), params["head"], layer(nn.LayerNorm(), encoder["encoder_norm"], x)[:, 0])


@pytest.mark.parametrize(("micro_batch", "clip_norm"), [(10, 0.0), (10, 0.05), (3, 0.05)])
def test_updates_are_momentum_sgd_on_the_clipped_whole_batch_gradient(model, micro_batch, clip_norm):
    @jax.jit
    @jax.value_and_grad
    def loss_and_gradient(params, batch):
        return -nn.log_softmax(textbook_logits(params, batch["image"]))[jnp.arange(10), batch["label"]].mean()

    batches = [make_batch(10, seed) for seed in range(3)]
    actual, log = train(model, batches, micro_batch=micro_batch, clip_norm=clip_norm, rate=0.02)

    params, structure = jax.tree.flatten(model.params)
    velocity = [0.0] * len(params)
    for batch, measured in zip(batches, log, strict=True):
        loss, gradient = jax.device_get(loss_and_gradient(structure.unflatten(params), batch))
        gradient = jax.tree.leaves(gradient)
        norm = math.sqrt(sum((leaf**2).sum() for leaf in gradient))
        assert norm > clip_norm, "the clip must bite"
        assert measured == pytest.approx({"loss": float(loss), "gradient_norm": norm}, rel=1e-4)
        scale = clip_norm / norm if clip_norm else 1
        velocity = [0.9 * old + scale * new for old, new in zip(velocity, gradient, strict=True)]
        params = [value - 0.02 * change for value, change in zip(params, velocity, strict=True)]
    assert_same_updates(model, actual, structure.unflatten(params))


def test_micro_batches_equal_a_whole_batch_with_dropout_and_clipping(model):
    batches = [make_batch(10, seed) for seed in range(3)]
    whole, log = train(model, batches, micro_batch=10, clip_norm=0.05, dropout=0.3)
    assert all(measured["gradient_norm"] > 0.05 for measured in log)
    for micro_batch in (1, 4):
        assert_same_updates(
            model, train(model, batches, micro_batch=micro_batch, clip_norm=0.05, dropout=0.3)[0], whole
        )


def test_dropout_differs_by_step_and_by_seed(model):
    def losses(seed):
        _, log = train(model, [make_batch(4)] * 3, micro_batch=4, dropout=0.3, rate=0.0, seed=seed)
        return [measured["loss"] for measured in log]

    assert len({*losses(0), *losses(1)}) == 6


def test_dropout_keeps_the_mean_and_is_independent_across_examples_and_sites():
    dropout = layers.Dropout(jax.random.split(jax.random.key(0), 2), rate=0.25)
    masks = np.concatenate([dropout.at(site)(jnp.ones((200, 100))).reshape(2, -1) for site in (0, 1)])
    np.testing.assert_allclose(np.unique(masks), [0, 4 / 3])
    np.testing.assert_allclose(masks.mean(axis=1), 1, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.04)


def test_the_state_is_donated_and_bfloat16_keeps_float32_weights(model):
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: 0.1, 1.0)
    step = steps.make_train_step(model.network.clone(dtype=jnp.bfloat16), zoo.CENTRED, sgd, mesh)
    before = jax.jit(lambda: steps.initial_state(model.params, sgd), out_shardings=sharding.replicated(mesh))()
    after, measured = step(before, sharding.BatchLayout(mesh, 8, 4).put_train(make_batch(8)), 0)
    assert before.params["cls"].is_deleted()
    assert {leaf.dtype.name for leaf in jax.tree.leaves(after.params)} == {"float32"}
    exact = train(model, [make_batch(8)], micro_batch=8)[1][0]["loss"]
    assert 0 < abs(measured["loss"] - exact) < 0.03


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_step_lowers_for_accelerators_at_the_precision_asked(model, platform, dtype):
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: 0.1, 1.0)
    step = steps.make_train_step(model.network.clone(dtype=np.dtype(dtype), dropout_rate=0.1), zoo.CENTRED, sgd, mesh)
    batch = sharding.BatchLayout(mesh, 8, 4).put_train(make_batch(8))
    assert batch["image"].dtype == np.uint8
    program = jax.export.export(step, platforms=[platform])(steps.initial_state(model.params, sgd), batch, 0)
    products = [line for line in program.mlir_module().splitlines() if "dot_general" in line and "tensor<" in line]
    assert all("HIGHEST" in line or "bf16" in line for line in products)
    assert (sum("bf16" in line for line in products) > len(products) / 2) == (dtype == "bfloat16")


def test_schedule():
    rate = optimizers.warmup_cosine(0.03, warmup_steps=500, steps=2000)
    expected = {0: 0, 250: 0.015, 500: 0.03, 1000: 0.0225, 1250: 0.015, 2000: 0}
    assert {step: float(rate(step)) for step in expected} == pytest.approx(expected, abs=1e-8)
    assert float(optimizers.warmup_cosine(0.03, warmup_steps=0, steps=1)(0)) == pytest.approx(0.03)
    assert float(optimizers.warmup_cosine(0.03, warmup_steps=4, steps=4)(2)) == pytest.approx(0.015)


def test_any_batch_fits_any_devices_with_little_padding():
    rng = np.random.default_rng(0)
    for batch_size, count, largest in rng.integers(1, (600, 17, 80), (500, 3)).tolist():
        layout = sharding.BatchLayout(jax.sharding.AbstractMesh((count,), ("data",)), batch_size, largest)
        assert layout.micro_batch <= largest
        assert 0 <= layout.passes * layout.pass_size - batch_size < layout.passes * count
        assert (layout.passes - 1) * layout.pass_size < batch_size, "no pass is all padding"


def evaluated(step, model, examples, size, **options):
    layout = sharding.BatchLayout(sharding.data_mesh(), size, size)
    counter = step.empty_counter()
    logits = []
    for first in range(0, len(examples["label"]), size):
        batch = layout.put_eval({key: rows[first : first + size] for key, rows in examples.items()})
        counter, outputs = step(model.params, counter, batch, **options)
        logits.append(np.asarray(outputs["logits"])[np.asarray(batch["mask"])])
    return counter.compute(), np.concatenate(logits)


@pytest.mark.parametrize("in_streams", [False, True])
@pytest.mark.parametrize("size", [1, 7, 23, 64])
def test_evaluation_counts_every_example_once_and_no_padding(model, size, in_streams, monkeypatch):
    if in_streams:
        monkeypatch.setattr(streams, "PIXELS_AT_A_TIME", 4 * SIZE**2)
    examples = make_batch(23)
    logits = np.asarray(jax.jit(textbook_logits)(model.params, examples["image"]))
    # So that both classes are predicted.
    shift = np.float32([np.sort(logits[:, 1] - logits[:, 0])[10:12].mean(), 0])
    model = dataclasses.replace(model, params=model.params | {"head": model.params["head"] | {"bias": shift}})
    step = evaluation.EvalStep(model.network, zoo.CENTRED, 3, sharding.data_mesh())
    counts, stepped = evaluated(step, model, examples, size)

    np.testing.assert_allclose(stepped, logits + shift, atol=1e-5)
    count, correct = np.zeros((2, 2, 3), int)
    for label, attribute, guess in zip(examples["label"], examples["attribute"], stepped.argmax(1), strict=True):
        count[label, attribute] += 1
        correct[label, attribute] += guess == label
    np.testing.assert_array_equal(counts["count"], count)
    np.testing.assert_array_equal(counts["correct"], correct)
    np.testing.assert_array_equal(counts["predicted"], [11, 12])


def test_a_sweep_of_distances_compiles_once(model):
    step = evaluation.EvalStep(model.network, zoo.CENTRED, 3, sharding.data_mesh())
    examples = make_batch(9)
    by_distance = [evaluated(step, model, examples, 4, distance=distance)[1] for distance in (0, 1, 5)]
    assert step.jitted._cache_size() == 1
    unmasked = jax.jit(textbook_logits)(model.params, examples["image"])
    np.testing.assert_allclose(by_distance[1], unmasked, atol=1e-5)  # On a grid of 2 x 2 it hides nothing.
    assert np.abs(by_distance[0] - unmasked).max() > 1e-4


def test_prefetch_keeps_the_order_and_passes_errors_on():
    def batches():
        yield from ({"number": number} for number in range(5))
        raise OSError("the disk went away")

    seen = []
    with pytest.raises(OSError, match="went away"):
        for batch in sharding.prefetch(batches(), put=lambda batch: batch["number"]):
            seen.append(batch)
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.longest
def test_the_automatic_micro_batch_fits_the_papers_recipe_on_a_small_device():
    network = zoo.lookup("vit_b16").network.clone(num_classes=2, gelu="erf", dropout_rate=0.1)
    limit = 8 << 30
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: 0.1, 1.0)
    layout = sharding.BatchLayout(mesh, 512, estimate_memory(network, 384, mesh).largest_micro_batch(limit))
    rows = (layout.passes, layout.pass_size)
    batch = {
        "image": jax.ShapeDtypeStruct((*rows, 384, 384, 3), np.uint8),
        "label": jax.ShapeDtypeStruct(rows, np.int32),
        "mask": jax.ShapeDtypeStruct(rows, bool),
    }
    state = jax.eval_shape(lambda params: steps.initial_state(params, sgd), zoo.param_shapes(network, 384))
    memory = steps.make_train_step(network, zoo.CENTRED, sgd, mesh).lower(state, batch, 0).compile().memory_analysis()
    assert limit / 3 < memory.argument_size_in_bytes + memory.temp_size_in_bytes < limit
