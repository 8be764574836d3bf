"""The losses and samplers, against plain NumPy."""

import collections
import itertools
import shutil
import signal

import jax
import numpy as np
import pytest
from helpers import STEPS, after_step, assert_identical, curves, logits, run, saved_state, train_batches, train_flags
from scipy.special import softmax

from vitspur.config import CHOICES
from vitspur.data import sampling
from vitspur.data.records import Record
from vitspur.devices import sharding
from vitspur.models.linear import LinearHead
from vitspur.training import losses, optimizers, steps

# Three classes, two attribute values, and one group that training lacks.
COUNTS = np.array([[20, 2], [3, 10], [5, 0]])
RECORDS = [
    Record(f"{label}/{attribute}/{number}", None, label, attribute, "train")
    for (label, attribute), count in np.ndenumerate(COUNTS)
    for number in range(count)
]
RATE = 0.3
DECAY = 0.05
ETA = 0.5
ADJUSTMENT = 2.0
TAU = 0.8


def reference(name, batches):
    """Momentum SGD on a linear model, with the gradient by hand."""
    weights = np.zeros((5, 3))
    velocity = np.zeros((5, 3))
    q = {group: 1 / 5 for group, count in np.ndenumerate(COUNTS) if count}
    for batch in batches:
        x = np.c_[batch["image"], np.ones(10)]
        y = batch["label"]
        a = batch["attribute"]
        offsets = {
            "class_logit_adjusted": np.log(COUNTS.sum(1)),
            "group_logit_adjusted": np.log(COUNTS[:, a].T / COUNTS.sum(0)[a, None] + 1e-4),
        }
        p = softmax(x @ weights + TAU * offsets.get(name, 0), axis=1)
        each = {"class_weighted": 40 / 3 / COUNTS.sum(1)[y], "group_weighted": 40 / 5 / COUNTS[y, a]}.get(name, 1) / 10
        if name == "group_dro":
            groups = list(zip(y, a, strict=True))
            for group in q:
                own = [-np.log(p[row, y[row]]) for row in range(10) if groups[row] == group]
                q[group] *= np.exp(ETA * (np.mean(own or 0) + ADJUSTMENT / np.sqrt(COUNTS[group])))
            q = {group: value / sum(q.values()) for group, value in q.items()}
            each = np.array([q[group] / groups.count(group) for group in groups])
        velocity = 0.9 * velocity + (x.T * each) @ (p - np.eye(3)[y]) + DECAY * weights
        weights = weights - RATE * velocity
    return weights, q


@pytest.mark.parametrize("micro_batch", [10, 3])
@pytest.mark.parametrize("name", CHOICES["train.loss"])
def test_each_loss_is_its_definition_in_any_number_of_passes(name, micro_batch):
    rng = np.random.default_rng(0)
    batches = []
    for rows in rng.integers(40, size=(4, 10)):
        labels = {key: np.array([getattr(RECORDS[row], key) for row in rows]) for key in ("label", "attribute")}
        batches.append({"image": rng.normal(size=(10, 4)).astype(np.float32), **labels})
    by_group = sampling.named("uniform", RECORDS, 0).by_group(RECORDS, COUNTS.shape)
    loss = losses.Loss(name, *by_group, ETA, ADJUSTMENT, TAU)
    mesh = sharding.data_mesh()
    sgd = optimizers.sgd(lambda _: RATE, 0.0, DECAY)
    step = steps.make_train_step(LinearHead(3), lambda x: x, sgd, mesh, loss=loss)
    head = {"kernel": np.zeros((4, 3), np.float32), "bias": np.zeros(3, np.float32)}
    state = sharding.replicate(steps.initial_state({"head": head}, sgd, loss), mesh)
    for batch in batches:
        state, _ = step(state, sharding.BatchLayout(mesh, 10, micro_batch).put_train(batch), 0)

    weights, q = reference(name, batches)
    np.testing.assert_allclose(np.vstack([state.params["head"][key] for key in head]), weights, atol=1e-5)
    if name == "group_dro":
        assert {group: np.exp(state.log_q[group]) for group in q} == pytest.approx(q, rel=1e-4)
        assert max(q.values()) > 3 * min(q.values())


def test_what_a_sampler_has_balanced_is_not_weighted_again():
    by_group = sampling.named("group_balanced", RECORDS, 0).by_group(RECORDS, COUNTS.shape)
    batch = {"label": np.array([0, 0, 1, 2]), "attribute": np.array([0, 1, 1, 0]), "mask": np.ones(4, bool)}
    np.testing.assert_allclose(losses.Loss("group_weighted", *by_group).weights(batch), 1, rtol=1e-6)


def test_decay_spares_resnets_statistics():
    params = {"norm": {name: np.ones(2, np.float32) for name in ("mean", "var", "scale")}}
    sgd = optimizers.sgd(lambda _: 1.0, 0.0, 0.5)
    updates, _ = sgd.update(jax.tree.map(np.zeros_like, params), sgd.init(params), params)
    assert {name: float(update[0]) for name, update in updates["norm"].items()} == {"mean": 0, "var": 0, "scale": -0.5}


def drawn(sampler, first_step=0, count=100):
    """Rows, through the image pipeline."""
    examples = [{"image": np.zeros((1, 1, 3), np.uint8), "label": row, "attribute": 0} for row in range(40)]
    options = {"size": 1, "batch_size": 20, "crop": False, "seed": 1, "first_step": first_step, "sampling": sampler}
    with train_batches(examples, **options) as batches:
        return np.concatenate([batch["label"] for batch in itertools.islice(batches, count)])


@pytest.mark.parametrize(
    ("name", "shares"),
    [("group_balanced", (COUNTS > 0) / 5), ("class_balanced", COUNTS / COUNTS.sum(1, keepdims=True) / 3)],
)
def test_balanced_draws(name, shares):
    sampler = sampling.named(name, RECORDS, 0)
    np.testing.assert_allclose(sampler.by_group(RECORDS, COUNTS.shape)[1], shares)
    of_images = drawn(sampler)
    for rows in (of_images, next(sampler.batches(2000, seed=0))):
        found = np.zeros(COUNTS.shape)
        for row in rows:
            found[RECORDS[row].label, RECORDS[row].attribute] += 1 / len(rows)
        np.testing.assert_allclose(found, shares, atol=0.03)
        assert len(set(rows)) == 40
    np.testing.assert_array_equal(drawn(sampler, first_step=7, count=2), of_images[140:180])


@pytest.mark.parametrize(("name", "key", "size", "kinds"), [("group", 3, 2, 5), ("class", 1, 5, 3)])
def test_subsampling_keeps_as_many_of_each_as_the_smallest_has(name, key, size, kinds):
    first, other = (sampling.named(f"{name}_subsampled", RECORDS, seed) for seed in (0, 1))
    assert list(collections.Counter(RECORDS[row].id[:key] for row in first.rows).values()) == [size] * kinds
    assert set(drawn(first, count=3)) == set(first.rows) != set(other.rows)


def test_jtt_shows_an_error_once_more_than_it_has_copies():
    sampler = sampling.with_copies(np.arange(40) % 10 == 0, copies=5)
    for rows in (drawn(sampler, count=3), next(sampler.batches(60, seed=0))):
        assert np.bincount(rows).tolist() == [6 if row % 10 == 0 else 1 for row in range(40)]


@pytest.mark.slow
def test_group_dros_weights_survive_a_resume_and_other_devices(birds, tmp_path, command):
    def flags(name, **more):
        method = {"train__loss": "group_dro", "train__sampler": "group_balanced", "train__dro_step_size": 1}
        return train_flags(birds, tmp_path / name, **method, **more)

    def q(name):
        return np.exp(saved_state(tmp_path / name, STEPS)[0])

    assert command(*flags("straight")).status == 0
    assert q("straight").shape == (2, 2) and q("straight").sum() == pytest.approx(1) and np.ptp(q("straight")) > 0.02
    assert curves(tmp_path / "straight")["train/largest_group_weight"][-1][1] == pytest.approx(q("straight").max())

    stop = after_step(5, "os.kill(os.getpid(), signal.SIGTERM)")
    assert run(*flags("resumed"), prelude=stop).status == 128 + signal.SIGTERM
    elsewhere = shutil.copytree(tmp_path / "resumed", tmp_path / "elsewhere")
    assert command(*flags("resumed")).status == 0
    assert_identical(tmp_path / "resumed", tmp_path / "straight")

    on_four = run(*flags("elsewhere", train__micro_batch_size=1, train__shard_weights=True), devices=4)
    assert "3 passes of 1" in on_four.stderr and "Resuming from step 5" in on_four.stderr
    np.testing.assert_allclose(q("elsewhere"), q("straight"), atol=1e-5)
    np.testing.assert_allclose(logits(elsewhere), logits(tmp_path / "straight"), atol=2e-5)
