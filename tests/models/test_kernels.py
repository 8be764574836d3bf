"""A device's own kernels, and divided weights, compute what the plain model does."""

import functools
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import AbstractMesh

from vitspur.api import Model
from vitspur.devices import compiling, sharding, streams
from vitspur.devices.evaluation import EvalStep
from vitspur.models import bit, convolutions, depthwise, layers, vit, zoo
from vitspur.training import optimizers, steps
from vitspur.weights.pretrained import Pretrained


def assert_same_with_gradients(ours, reference, *inputs, tolerance=1e-5):
    def with_gradients(function):
        def compute(*inputs):
            result, backward = jax.vjp(function, *inputs)
            return result, backward(jax.random.normal(jax.random.key(0), result.shape).astype(result.dtype))

        return np.float32(ravel_pytree(jax.jit(compute)(*inputs))[0])

    actual = with_gradients(ours)
    expected = with_gradients(reference)
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize(("features", "epsilon"), [(5, None), (3, 0.1)])
def test_a_convolution_as_a_matmul(size, stride, features, epsilon):
    def conv(kernels):
        layer = convolutions.Conv(features, size, stride, jnp.float32, epsilon, kernels)
        return lambda kernel, x: layer.apply({"params": {"kernel": kernel}}, x)

    assert_same_with_gradients(conv("cpu"), conv("plain"), noise(size, size, 4, features), noise(2, 7, 6, 4))


@pytest.mark.parametrize("shape", [(6, 12), (1, 1), (3, 60)])
def test_a_depthwise_convolution_by_shifts(shape):
    params = {"params": {"kernel": noise(7, 7, 1, 3), "bias": noise(3)}}
    convs = (depthwise.DepthwiseConv(7, jnp.float32, kernels).apply for kernels in ("cpu", "plain"))
    assert_same_with_gradients(*convs, params, noise(2, *shape, 3))


def test_streams_keep_the_order_of_a_batch():
    sizes = []
    weights = noise(3, 2)
    images = noise(7, 224, 224, 3)
    step = jax.jit(lambda weights, images: {"logits": images[:, 0, 0] @ weights})
    streamed = streams.in_streams(lambda *given: sizes.append(len(given[1])) or step(*given), "cpu")
    np.testing.assert_allclose(streamed(weights, images)["logits"], images[:, 0, 0] @ weights, atol=1e-5)
    assert sorted(sizes) == [3, 4]


@pytest.mark.parametrize("padding", [0, -np.inf])
def test_pooling_by_slices(padding):
    pools = (lambda x, kernels=kernels: convolutions.max_pool(x, padding, kernels) for kernels in ("cpu", "plain"))
    assert_same_with_gradients(*pools, noise(2, 7, 6, 3) - 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 1e-2)])
@pytest.mark.parametrize("kernels", ["plain", "cpu"])
def test_group_norm_is_flaxs(dtype, tolerance, kernels):
    flaxs = nn.GroupNorm(4, epsilon=1e-5, use_fast_variance=False, dtype=dtype)
    params = {"params": {"scale": noise(12), "bias": noise(12)[::-1]}}
    x = (noise(2, 5, 3, 12) + 20).astype(dtype)
    ours = bit.GroupNormRelu(4, dtype, kernels).apply
    assert_same_with_gradients(ours, lambda *given: nn.relu(flaxs.apply(*given)), params, x, tolerance=tolerance)


def test_fused_attention_gets_its_arguments_right_and_only_what_it_takes(monkeypatch):
    """cuDNN itself needs a GPU: benchmarks/numerical_checks.py. JAX's reference for it stands in."""
    calls = []
    attention = jax.nn.dot_product_attention

    def counted(*arrays, implementation, **lengths):
        calls.append(implementation)
        return attention(*(array.astype(jnp.float32) for array in arrays), **lengths)

    monkeypatch.setattr(jax.nn, "dot_product_attention", counted)
    network = zoo.VisionTransformer(32, 32, num_heads=2, num_layers=3, dtype=jnp.bfloat16)
    params = jax.jit(lambda: zoo.random_params(network, 32, jax.random.key(0)))()
    pixels = noise(2, 32, 32, 3)
    fused, plain = (
        jax.jit(network.run, static_argnames="kernels")(params, pixels, kernels=k) for k in ("cudnn", "plain")
    )
    np.testing.assert_allclose(fused, plain, atol=0.05)
    assert calls == ["cudnn"] * 2  # The last block has one query.
    jax.eval_shape(lambda: network.run(params, pixels, kernels="cudnn", attention_distance=1))
    jax.eval_shape(lambda: network.clone(dtype=jnp.float32).run(params, pixels, kernels="cudnn"))
    assert len(calls) == 2


@pytest.mark.parametrize("kernels", ["tensor_cores", "cudnn"])
@pytest.mark.slow
def test_tokens_that_pad_for_a_gpu_change_no_logit_gradient_dropout_or_attention(monkeypatch, kernels):
    attention = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *arrays, implementation, **k: attention(*arrays, **k))
    # Padding goes by the type asked for. The arithmetic is float32 here, so that a padded token would show.
    monkeypatch.setattr(vit, "Dense", lambda inputs, outputs, _, *more, **k: layers.Dense(inputs, outputs, "f4", **k))
    network = zoo.VisionTransformer(16, 32, num_heads=2, num_layers=3, dropout_rate=0.3, dtype=jnp.bfloat16)
    params = jax.tree.map(lambda leaf: 0.3 * noise(*leaf.shape), zoo.param_shapes(network, 48))
    pixels = noise(2, 48, 48, 3)
    keys = jax.random.split(jax.random.key(0), 2)
    for options in ({"dropout_keys": keys}, {"attention_distance": 1}):
        passes = [functools.partial(network.run, pixels=pixels, kernels=k, **options) for k in (kernels, "plain")]
        assert "[2,16,16]" in str(jax.make_jaxpr(passes[0])(params)), "10 tokens should become 16"
        assert_same_with_gradients(*passes, params, tolerance=0.01)
    whole = functools.partial(network.features_and_attention, params, pixels, True)
    padded, plain = (whole(kernels=k)[1] for k in ("tensor_cores", "plain"))
    np.testing.assert_allclose(padded, plain, atol=0.005)


def test_jax_lowers_a_training_step_with_cudnn(monkeypatch):
    """Its checks of shapes and types are real; only the card and the library's version are made up."""
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 92_000)
    for name in ("check_compute_capability", "is_cuda_compute_capability_equal"):
        monkeypatch.setattr(cudnn, name, lambda *_: True, raising=False)
    monkeypatch.setattr(compiling, "kernels", lambda mesh: "cudnn")
    network = zoo.lookup("vit_ti16").network.clone(num_layers=2, dtype=jnp.bfloat16)
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: 0.1, 1.0)
    state = steps.state_shapes(zoo.param_shapes(network, 384), sgd, mesh, sharded=False)
    batch = {"image": np.zeros((4, 384, 384, 3), np.uint8), "label": np.zeros(4, np.int32)}
    batch = sharding.BatchLayout(mesh, 4, 2).put_train(batch)
    traced = steps.make_train_step(network, zoo.CENTRED, sgd, mesh).trace(state, batch, 0)
    assert "fmhaSoftmaxBackward" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("cpu", "", "cpu"),
        ("tpu", "", "plain"),
        ("gpu", "7.5", "plain"),
        ("gpu", "10.0", "cudnn"),
        ("gpu", "gfx90a", "plain"),
    ],
)
def test_each_device_gets_its_kernels(monkeypatch, platform, capability, expected):
    mesh = SimpleNamespace(devices=np.array([SimpleNamespace(platform=platform, compute_capability=capability)]))
    assert compiling.kernels(mesh) == expected
    monkeypatch.setenv("VITSPUR_PLAIN_KERNELS", "1")
    assert compiling.kernels(mesh) == "plain"


def test_divided_weights_take_their_share_of_each_device():
    shapes = zoo.param_shapes(zoo.lookup("bit_m_r50x3").network.clone(num_classes=2), 32)
    for divided, share in ((False, 1), (True, 1 / 8)):
        placed = jax.tree.leaves(sharding.of_weights(shapes, AbstractMesh((8,), ("data",)), divided))
        leaves = jax.tree.leaves(shapes)
        held = sum(np.prod(where.shard_shape(leaf.shape)) for leaf, where in zip(leaves, placed, strict=True))
        assert held / sum(leaf.size for leaf in leaves) == pytest.approx(share, rel=0.01)


def test_bfloat16_attention_scores_are_not_rounded():
    query, key = (jnp.asarray(4 * part, jnp.bfloat16) for part in noise(2, 1, 2, 9, 16))
    exact = np.einsum("bhqd,bhkd->bhqk", np.float64(query), np.float64(key))
    assert np.abs(np.float64(jnp.asarray(exact, jnp.bfloat16)) - exact).max() > 0.1, "rounding should matter here"
    np.testing.assert_allclose(jax.jit(layers.attention_scores)(query, key), exact, atol=1e-4)
    weights = vit.MultiHeadDotProductAttention(2, jnp.bfloat16).apply(
        {}, *(part.swapaxes(1, 2) for part in (query, key, key)), None, method="attend", mutable="intermediates"
    )[1]["intermediates"]["attention"][0]
    np.testing.assert_allclose(weights, nn.softmax(exact / 4).mean(axis=1), atol=1e-5)
    plain = functools.partial(jnp.einsum, "bhqd,bhkd->bhqk")
    assert_same_with_gradients(layers.attention_scores, plain, *noise(2, 1, 2, 9, 16))


def test_on_a_gpu_masked_passes_and_their_baseline_share_a_kernel(monkeypatch):
    monkeypatch.setattr(compiling, "kernels", lambda mesh: "cudnn")
    network = zoo.VisionTransformer(32, 32, num_heads=2, num_layers=2, num_classes=2, dtype=jnp.bfloat16)
    model = Pretrained(network, jax.jit(lambda: zoo.random_params(network, 32, jax.random.key(0)))(), 32, zoo.CENTRED)
    monkeypatch.setattr(vit, "fused_attention", lambda *_: pytest.fail("cuDNN takes no mask"))
    step = EvalStep(network, zoo.CENTRED, 1, sharding.data_mesh())
    images = noise(2, 32, 32, 3)
    batch = sharding.pad({"image": images, "label": np.zeros(2, int), "attribute": np.zeros(2, int)}, 2)
    passes = (step(model.params, step.empty_counter(), batch, distance=distance)[1] for distance in (None, 9))
    np.testing.assert_array_equal(*(outputs["logits"] for outputs in passes))
    np.testing.assert_array_equal(*(Model(model).logits(images, distance) for distance in (None, 9)))
