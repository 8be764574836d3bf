"""The analyses' arithmetic, against worked examples and independent computations."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from vitspur.checks.consistency import measures as consistency
from vitspur.checks.ood import scores as ood
from vitspur.checks.rollout import measures as rollout
from vitspur.models.rollout import class_token_map
from vitspur.models.vit import distance_mask
from vitspur.stats import bootstrap, minority
from vitspur.stats.groups import Groups


def test_the_three_consistencies_differ():
    # Both right four times; first only, twice; second only, once; the same mistake twice; two different mistakes once.
    labels = np.zeros(10, int)
    first = np.array([0, 0, 0, 0, 0, 0, 1, 1, 2, 1])
    second = np.array([0, 0, 0, 0, 1, 2, 0, 1, 2, 2])
    assert consistency.consistency(labels, first, second) == {
        "pairs": 10,
        "joint": 4 / 10,
        "conditional": 4 / 6,
        "agreement": 6 / 10,
        "first_accuracy": 6 / 10,
        "second_accuracy": 5 / 10,
    }
    variants = {"wrong": first != 0, "none": first < 0}
    nested = consistency.with_variants(labels, first, second, variants)
    assert (nested["wrong"]["conditional"], nested["wrong"]["agreement"], nested["none"]) == (None, 0.5, None)


@pytest.mark.parametrize("levels", [1, 2, 5, 30, 10**9])
def test_auroc_and_fpr95_with_and_without_ties(levels):
    rng = np.random.default_rng(levels)
    for size in (1, 7, 19, 20, 21, 40, 100, 333):
        familiar = (rng.integers(levels, size=size) + levels // 3).astype(float)
        others = rng.integers(levels, size=rng.integers(1, 200)).astype(float)
        found = ood.detection(familiar, others)

        truth = np.r_[np.ones(size), np.zeros(len(others))]
        scores = np.r_[familiar, others]
        assert found["auroc"] == pytest.approx(roc_auc_score(truth, scores))
        assert found["auroc"] == pytest.approx(np.mean(np.sign(familiar[:, None] - others) + 1) / 2)
        threshold = np.sort(familiar)[::-1][-(-95 * size // 100) - 1]
        assert found["threshold"] == threshold
        assert found["fpr95"] == np.mean(others >= threshold)
        assert found["fpr95"] == pytest.approx(1 - recall_score(truth, scores >= threshold, pos_label=0))


def all_scores(logits, features, bank):
    return {
        "energy": ood.energy(logits),
        "max_softmax": ood.max_softmax(logits),
        "feature_distance": ood.feature_distance(features, bank),
    }


@pytest.mark.parametrize("name", ood.SCORES)
def test_every_score_is_higher_for_the_familiar(name):
    rng = np.random.default_rng(0)
    bank, near, far = (rng.normal(centre, 0.1, (50, 3)) for centre in ([5, 0, 0], [5, 0, 0], [0, 0, 5]))
    sure, unsure = (rng.normal(centre, 0.1, (50, 2)) for centre in ([6, -6], [0, 0]))
    familiar = all_scores(sure, near, bank)[name]
    others = all_scores(unsure, far, bank)[name]
    assert ood.detection(familiar, others).items() >= {"auroc": 1, "fpr95": 0}.items()


def test_the_scores_are_what_they_are_called():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40, 5))
    features = rng.normal(size=(40, 8))
    bank = rng.normal(size=(3000, 8))
    found = all_scores(logits, features, bank)
    np.testing.assert_allclose(found["energy"], np.log(np.exp(logits).sum(axis=1)))
    np.testing.assert_allclose(special.expit(found["max_softmax"]), special.softmax(logits, axis=1).max(axis=1))
    third_nearest = np.sort(np.sqrt(2 * cdist(features, bank, "cosine")), axis=1)[:, 2]
    np.testing.assert_allclose(found["feature_distance"], -third_nearest, atol=1e-7)


def test_confident_predictions_do_not_tie():
    assert np.diff(ood.max_softmax(np.float32([[30, -30], [31, -31], [400, -400]]))).min() > 0


@pytest.mark.parametrize("metric", ["chebyshev", "euclidean"])
@pytest.mark.parametrize("distance", [0, 1, 2, 5, 8])
def test_the_distance_mask(metric, distance):
    places = list(itertools.product(range(6), repeat=2))
    mask = np.asarray(distance_mask(6, distance, metric))
    assert mask[0].all() and mask[:, 0].all()
    np.testing.assert_array_equal(mask[1:, 1:], cdist(places, places, metric) <= distance)


def test_maps_and_top_patches_of_a_worked_rollout():
    flow = np.array(
        [
            [0.2, 0.0, 0.1, 0.3, 0.4],
            [0.6, 0.0, 0.3, 0.1, 0.0],
            [0.6, 0.0, 0.3, 0.1, 0.0],
            [0.6, 0.0, 0.1, 0.3, 0.0],
            [0.5, 0.2, 0.3, 0.0, 0.0],
        ]
    )
    attention = class_token_map(flow)
    assert attention.tolist() == [[0.0, 0.1], [0.3, 0.4]]
    assert rollout.top_patches(flow, 1).tolist() == [[False, True], [True, False]]
    assert rollout.top_patches(flow, 2).tolist() == [[True, True], [True, False]]
    assert rollout.top_patches(flow, 10).all()

    half_of_last = np.array([[0, 0], [0, 0.5]])
    first = np.array([[1.0, 0], [0, 0]])
    found = rollout.on_object([(attention, half_of_last, 0), (attention, first, 0), (attention, None, 1)], "ab")
    assert found["groups"]["a"] == pytest.approx({"count": 2, "attention": (0.25 + 0) / 2, "area": (0.125 + 0.25) / 2})
    assert found["groups"]["b"] == {"count": 0, "attention": None, "area": None}


def test_the_minority_goes_against_the_correlation():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(50, 2))
    labels, attributes = rng.integers(2, size=(2, 50))
    # The 184 are a minority and the 100 are not, since the classes differ in size.
    groups = Groups(("a", "b"), ("x", "y"), np.array([[3498, 184], [5, 100]]))
    found = minority.loss_and_accuracy(logits, labels, attributes, groups)
    rare = labels != attributes
    assert found["loss"] == pytest.approx(log_loss(labels, special.softmax(logits, axis=1)))
    assert found["minority_loss"] == pytest.approx(log_loss(labels[rare], special.softmax(logits[rare], axis=1)))
    assert found["minority_accuracy"] == np.mean(logits[rare].argmax(axis=1) == labels[rare])
    balanced = Groups(("a", "b"), ("x", "y"), np.array([[30, 10], [6, 2]]))
    assert set(minority.loss_and_accuracy(logits, labels, attributes, balanced)) == {"loss", "accuracy"}


def test_the_bootstrap_agrees_with_scipys():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 1, 2], [400, 150, 200]))
    hardness = rng.random(750)
    first, second = (
        hardness + rng.normal(0, 0.1, 750) < np.array(rates)[groups] for rates in ([0.9, 0.7, 0.72], [0.9, 0.6, 0.6])
    )
    found = bootstrap.paired_difference(first[:, None], second[:, None], groups)

    def gaps(*rows):
        worst = [min(model[part].mean() for part in rows) for model in (first, second)]
        return np.array([first[np.concatenate(rows)].mean() - second[np.concatenate(rows)].mean(), worst[0] - worst[1]])

    members = [np.flatnonzero(groups == group) for group in range(3)]
    low, high = stats.bootstrap(
        members, gaps, n_resamples=4000, method="percentile", vectorized=False, rng=0
    ).confidence_interval
    for index, name in enumerate(("average", "worst_group")):
        assert found[name].value == pytest.approx(gaps(*members)[index])
        assert found[name][1:] == pytest.approx((low[index], high[index]), abs=0.006)


def test_the_bootstrap_pairs_the_images_and_counts_the_seeds():
    rng = np.random.default_rng(0)
    right = rng.random((500, 1)) < 0.7
    groups = np.arange(500) % 2
    assert bootstrap.paired_difference(right, right, groups)["worst_group"] == (0, 0, 0)
    lucky_once = np.hstack([right, right, np.ones_like(right)])
    difference = bootstrap.paired_difference(lucky_once, right, groups)["average"]
    assert math.isclose(difference.value, (1 - right.mean()) / 3)
    assert difference.low == 0
