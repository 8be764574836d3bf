"""`vitspur.train`, and a loss and an augmentation of one's own."""

import functools
import html
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import STEPS, assert_identical, logits, refused, results, run_afresh, train_flags
from PIL import ImageOps

import vitspur
from vitspur.devices import sharding
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.training import optimizers, steps
from vitspur.training.losses import Loss
from vitspur.weights import adapt, loading

PIECES = """
import jax.numpy as jnp
import optax
from PIL import ImageOps

SHARPNESS = 2.0


def hardest_first(logits, labels, groups):
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    weights = jnp.exp(SHARPNESS * losses) * (1 + groups)
    return losses * weights / weights.mean()


def flip(image, rng):
    return ImageOps.mirror(image) if rng.random() < 0.5 else image
"""


def cross_entropy(logits, labels, groups):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


@pytest.fixture
def train(birds, here):
    settings = {"model.name": "vit_test", "data.source": birds, "data.image_size": 32, "eval.analyses": []}
    settings |= {"train.steps": STEPS, "train.batch_size": 10, "train.eval_every": 4, "train.checkpoint_every": 4}
    return lambda workdir="run", more=None, **own: vitspur.train(
        "vit_b16_waterbirds", workdir, settings | (more or {}), **own
    )


def test_the_function_gives_the_commands_run_and_shows_its_report(train, finished):
    with ThreadPoolExecutor() as other_thread:
        run = other_thread.submit(train, more={"train.learning_rate": np.float64(0.03)}).result()
    assert run.results == results(finished[0]) == train().results
    assert html.escape(run.report.read_text()) in run._repr_html_()
    assert f"{run.results['splits']['test']['worst_group']:.1%}" in repr(run)
    assert vitspur.compare(run, finished[0])


def test_cross_entropy_of_ones_own_trains_as_the_built_in(train, finished):
    run = train(loss=cross_entropy)
    np.testing.assert_allclose(logits(run.workdir), logits(finished[0]), atol=1e-5)
    assert run.results["paper"]["recipe"] is False
    assert "Own loss: cross_entropy." in run.results["notes"]
    assert (
        "optax.softmax"
        in json.loads((run.workdir / "config.json").read_text())["provenance"]["functions"]["train.loss"]["source"]
    )
    for other in (None, lambda *batch: 2 * cross_entropy(*batch)):
        with pytest.raises(InputError, match=r"train\.loss"):
            train(loss=other)


@pytest.mark.parametrize("micro_batch", [7, 3])
def test_a_loss_sees_the_whole_batch_with_its_groups_and_no_padding(micro_batch):
    pieces = {}
    exec(PIECES, pieces)
    model = adapt.with_image_size(loading.load("vit_test", "random")[0], 32)
    rng = np.random.default_rng(0)
    batch = {
        "image": rng.integers(0, 256, (7, 32, 32, 3), np.uint8),
        "label": np.arange(7) % 2,
        "attribute": np.arange(7) % 3,
    }

    def plainly(params):
        outputs = model.network.run(params, zoo.CENTRED(batch["image"]))
        return pieces["hardest_first"](outputs, batch["label"], 3 * batch["label"] + batch["attribute"]).mean()

    value, gradient = jax.jit(jax.value_and_grad(plainly))(model.params)
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: 1.0, 0.0)
    loss = Loss("own", np.ones((2, 3)), own=pieces["hardest_first"], batch_size=7)
    step = steps.make_train_step(model.network, zoo.CENTRED, sgd, mesh, loss=loss)
    state = sharding.replicate(steps.initial_state(model.params, sgd), mesh)
    state, measured = step(state, sharding.BatchLayout(mesh, 7, micro_batch).put_train(batch), 0)
    assert measured["loss"] == pytest.approx(float(value), rel=1e-5)
    for before, change, after in zip(*map(jax.tree.leaves, (model.params, gradient, state.params)), strict=True):
        np.testing.assert_allclose(after, before - change, rtol=1e-4, atol=1e-4)


def own_flags(birds, workdir, file, **more):
    return train_flags(birds, workdir, train__loss=f"{file}:hardest_first", data__augmentation=f"{file}:flip", **more)


@pytest.mark.slow
def test_functions_in_a_file_may_move_but_not_change(command, birds, here):
    (here / "pieces.py").write_text(PIECES)
    assert command(*own_flags(birds, "straight", here / "pieces.py")).status == 0
    assert str(here) not in (here / "straight/report.html").read_text()
    shutil.copytree("straight", "run")
    (here / "run/results.json").unlink()
    shutil.rmtree(f"run/checkpoints/{STEPS}")

    for old, new, cause in [
        ("SHARPNESS = 2.0", "SHARPNESS = 2.1", "returns other values"),
        ("< 0.5", "< 0.5001", "data.augmentation: not the function"),
    ]:
        (here / "changed.py").write_text(PIECES.replace(old, new))
        refused(command(*own_flags(birds, "run", "changed.py")), cause)
    (here / "elsewhere").mkdir()
    (here / "pieces.py").unlink()
    (here / "elsewhere/pieces.py").write_text("# A remark.\n" + PIECES)
    assert command(*own_flags(birds, "run", "elsewhere/pieces.py")).status == 0
    assert_identical(here / "run", here / "straight")

    (here / "pieces.py").write_text("raise SystemExit('a stored run must run no code')")
    assert command("eval", "--workdir=run", "--config.eval.splits=train").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"train__micro_batch_size": 2}, {"train__shard_weights": True}])
def test_devices_do_not_change_a_loss_that_compares_examples(command, birds, here, more):
    (here / "pieces.py").write_text(PIECES)
    assert command(*own_flags(birds, "one", "pieces.py")).status == 0
    done = run_afresh(*own_flags(birds, "three", "pieces.py", **more), env={"JAX_NUM_CPU_DEVICES": "3"})
    assert "3 x cpu" in done.stderr and done.status == 0, done.stderr
    np.testing.assert_allclose(logits(here / "three"), logits(here / "one"), atol=1e-4)


def test_an_augmentation_replaces_the_crop_in_training_only(train):
    plain = train("plain", {"data.augmentation": "none"})
    same = train("same", augmentation=lambda image, rng: np.asarray(image))
    inverted = train("inverted", augmentation=lambda image, rng: ImageOps.invert(image))
    np.testing.assert_array_equal(logits(same.workdir), logits(plain.workdir))
    assert np.abs(logits(inverted.workdir) - logits(plain.workdir)).max() > 0.01


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"loss": lambda *batch: cross_entropy(*batch).mean()}, "one loss for each example"),
        ({"loss": lambda logits, labels: logits}, r"loss\(logits, labels, groups\)"),
        ({"loss": lambda logits, *_: np.asarray(logits).sum(-1)}, "jax.numpy"),
        ({"loss": lambda logits, *_: jnp.log(logits[:, 0])}, "not finite"),
        ({"loss": lambda logits, labels, _: 1.0 * (logits.argmax(-1) != labels)}, "no gradient"),
        ({"loss": "missing.py:f"}, "no file missing.py"),
        ({"loss": "focal"}, "file.py:name"),
        ({"loss": cross_entropy, "more": {"train.loss": "group_dro"}}, "Leave one out"),
        ({"augmentation": lambda image, rng: np.asarray(image) / 255}, "uint8"),
        ({"augmentation": lambda image, rng: image.rotate(np.random.default_rng().uniform(0, 90))}, "from `rng`"),
        ({"augmentation": functools.partial(ImageOps.mirror)}, r"augmentation\(image, rng\) failed"),
        ({"augmentation": lambda image, rng: image, "more": {"train.frozen": True}}, "would not run"),
    ],
)
def test_a_function_that_cannot_work_is_refused_before_anything_is_written(train, here, own, message):
    with pytest.raises(InputError, match=message):
        train(**own)
    assert not (here / "run").exists()
