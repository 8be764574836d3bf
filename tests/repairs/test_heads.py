"""Refitted heads and slices, on made-up features, against independent computations."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, softmax

from vitspur.checks.slices import discovery
from vitspur.repairs import afr, dfr, planning, ridge
from vitspur.repairs.base import RepairInputs
from vitspur.repairs.evidence import Evidence
from vitspur.repairs.pool import Pool
from vitspur.stats.heads import Head, Sample, Standardiser


def made_up(count, aligned, seed, classes=2, width=12):
    """Feature 0 tells the class faintly, and feature 1 the attribute loudly."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    attributes = (labels + (rng.random(count) > aligned)) % 2
    features = rng.normal(size=(count, width))
    features[:, 0] += 3 * labels
    features[:, 1:5] += 3 * attributes[:, None]
    return Sample((5 + features * np.linspace(0.1, 10, width)).astype(np.float32), labels, attributes)


def repair(name, train, val, holdout=None, trained=None, seed=0):
    (method,) = (method for method in planning.REPAIRS if method.name == name)
    features = {"train": train, "val": val, "holdout": holdout}
    pool = Pool(train, val, [], [], None, seed)
    return method.fit(RepairInputs(features.get, pool, trained, None, None, "", Evidence(), seed))


def worst_group(predicted, sample):
    groups = set(zip(sample.labels, sample.attributes, strict=True))
    return min((predicted == y)[(sample.labels == y) & (sample.attributes == a)].mean() for y, a in groups)


def plain_head(train):
    """The difference of the class means, which takes whatever shortcut there is."""
    standardise = Standardiser.of(train.features)
    means = np.array([standardise(train.features)[train.labels == label].mean(axis=0) for label in (0, 1)])
    return standardise.folded(Head(means.T, -(means**2).sum(axis=1) / 2))


TRAIN = made_up(1000, 0.95, 0)
VAL = made_up(200, 0.5, 1)
TEST = made_up(2000, 0.5, 2)
STANDARDISE = Standardiser.of(TRAIN.features)


def standardised(sample):
    return Sample(STANDARDISE(sample.features), sample.labels, sample.attributes)


def test_a_folded_head_computes_the_same_on_raw_features():
    head = Head(*np.split(np.random.default_rng(0).normal(size=(13, 3)), [12]))
    expected = (TEST.features - TRAIN.features.mean(0)) / TRAIN.features.std(0) @ head.kernel + head.bias
    np.testing.assert_allclose(STANDARDISE.folded(head).logits(TEST.features), expected, atol=1e-3)
    assert np.isfinite(Standardiser.of(np.ones((4, 2), np.float32))(np.zeros((1, 2), np.float32))).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_ridge_is_weighted_least_squares_with_the_best_penalty_left_one_out(classes):
    sample = standardised(made_up(45, 0.7, 3, classes))
    x = np.c_[sample.features.astype(float), np.ones(45)]
    targets = np.eye(classes)[sample.labels]
    keys = list(zip(sample.labels, sample.attributes, strict=True))
    weights = np.array([1 / keys.count(key) for key in keys]) / len(set(keys))

    def solve(penalty, weights):
        return np.linalg.solve(x.T * weights @ x + np.diag([penalty] * 12 + [0]), x.T * weights @ targets)

    def left_out_error(penalty):
        misses = [x[row] @ solve(penalty, weights * (np.arange(45) != row)) - targets[row] for row in range(45)]
        return weights @ np.square(misses).sum(axis=1)

    best = min(ridge.PENALTIES, key=left_out_error)
    head, settings = ridge.fit(sample)
    assert settings == pytest.approx({"penalty": best, "error": left_out_error(best)})
    np.testing.assert_allclose(np.vstack(head), solve(best, weights) / left_out_error(best), atol=1e-6)


def test_ridges_probabilities_are_about_right():
    head, _ = ridge.fit(standardised(made_up(2000, 0.5, 4)))
    confidence = softmax(head.logits(STANDARDISE(TEST.features)), axis=1).max(axis=1).mean()
    assert confidence == pytest.approx((head.predict(STANDARDISE(TEST.features)) == TEST.labels).mean(), abs=0.015)


def test_dfr_is_the_mean_of_l1_fits_on_equal_groups(monkeypatch):
    fits = []
    l1_logistic = dfr.l1_logistic

    def noted(sample, strength):
        fits.append((sample, strength, l1_logistic(sample, strength)))
        return fits[-1][2]

    monkeypatch.setattr(dfr, "l1_logistic", noted)
    sample = standardised(made_up(200, 0.8, 1))
    head, settings = dfr.fit(sample, seed=0)
    tuning = fits[:28]
    final = fits[28:]
    assert [strength for _, strength, _ in fits] == [*np.repeat([1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01], 4)] + [
        settings["c"]
    ] * 20
    smallest = np.bincount(sample.groups).min()
    assert all(np.bincount(part.groups).tolist() == [smallest] * 4 for part, *_ in final)
    assert all(len(set(part.features[:, 0])) == len(part) for part, *_ in fits), "without replacement"
    assert len({part.features.tobytes() for part, *_ in final}) == 20
    assert abs(len(tuning[0][0]) - 2 * smallest) <= 2

    def by_hand(part, strength):
        """||w||_1 + C * the summed log loss, with w as the difference of two positive vectors."""
        x = np.c_[part.features, np.ones(len(part))] * (2 * part.labels[:, None] - 1)
        x = np.hstack([x, -x])

        def objective(w):
            return w.sum() + strength * np.logaddexp(0, -x @ w).sum(), 1 - strength * expit(-x @ w) @ x

        w = optimize.minimize(objective, np.zeros(26), jac=True, bounds=[(0, None)] * 26, tol=1e-12).x
        return w[:13] - w[13:]

    expected = np.mean([by_hand(part, strength) for part, strength, _ in final], axis=0)
    np.testing.assert_allclose(np.vstack(head) @ [-1, 1], expected, atol=5e-3)


def test_afr_descends_its_objective():
    holdout = made_up(60, 0.8, 5)[np.arange(51)]
    start = plain_head(TRAIN)
    gamma = 3.0
    penalty = 0.5
    x = np.c_[holdout.features.astype(float), np.ones(51)]
    y = holdout.labels
    first = np.vstack(start).astype(float)
    weights = np.exp(-gamma * softmax(x @ first, axis=1)[range(51), y]) / np.where(y, 25, 26)

    def objective(flat):
        losses = -np.log(softmax(x @ flat.reshape(13, 2), axis=1)[range(51), y])
        return np.average(losses, weights=weights) + penalty * ((flat - first.ravel()) ** 2).sum()

    expected = first.ravel()
    for head in itertools.islice(afr.steps(holdout, start, gamma, penalty), 20):
        gradient = optimize.approx_fprime(expected, objective)
        expected = expected - 0.01 * gradient / max(1, np.linalg.norm(gradient))
        np.testing.assert_allclose(np.vstack(head).ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["dfr", "dfr_train", "dfr_class", "ridge", "ridge_train", "ridge_class", "afr"])
def test_a_refit_mends_the_worst_group(name):
    train, val, holdout, test = map(standardised, (TRAIN, VAL, made_up(400, 0.95, 6), TEST))
    plain = plain_head(train)
    fitted = repair(name, train, val, holdout, plain)
    assert worst_group(plain.predict(test.features), test) < 0.3
    assert worst_group(fitted.head.predict(test.features), test) > 0.8


@pytest.mark.parametrize("name", ["dfr", "ridge", "afr"])
def test_cross_validation_finds_no_skill_in_noise(name):
    rng = np.random.default_rng(0)
    val, other = (Sample(rng.normal(size=(n, 300)), np.arange(n) % 2, np.arange(n) // 2 % 2) for n in (80, 40))
    fitted = repair(name, other, val, holdout=other, trained=Head(np.zeros((300, 2)), np.zeros(2)))
    assert (fitted.pool_logits[-len(val) :].argmax(axis=1) == val.labels).mean() < 0.62
    assert name != "ridge" or (fitted.head.predict(val.features) == val.labels).mean() > 0.9


@pytest.mark.parametrize("name", ["dfr_class", "ridge_class"])
def test_class_methods_never_read_the_attribute(name):
    first, second = (repair(name, TRAIN, val) for val in (VAL, VAL.without_attributes()))
    np.testing.assert_array_equal(first.head.kernel, second.head.kernel)
    np.testing.assert_array_equal(first.pool_logits, second.pool_logits)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["dfr", "ridge"])
def test_three_images_of_a_class_are_enough_whatever_their_groups(name, seed, monkeypatch):
    monkeypatch.setattr(dfr, "FITS", 1)
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(classes := rng.integers(2, 4)), rng.integers(3, 6, classes))
    val = Sample(rng.normal(size=(len(labels), 12)), labels, rng.integers(4, size=len(labels)))
    head = repair(name, val, val, seed=seed).head
    assert head.kernel.shape == (12, classes) and np.isfinite(np.vstack(head)).all()


def agreement_of_first_slices(train):
    found = discovery.discover(VAL, plain_head(train).logits(VAL.features), Standardiser.of(train.features), seed=0)
    assert [one.margin_gap for one in found] == sorted((one.margin_gap for one in found), reverse=True)
    for label in (0, 1):
        first = next(one for one in found if one.label == label)
        members = TEST[TEST.labels == label]
        yield ((first.plane.beyond(members.features) > 0) == (members.attributes != label)).mean()


def test_slices_find_a_shortcut_and_do_not_follow_an_attribute_that_is_none():
    assert min(agreement_of_first_slices(TRAIN)) > 0.95
    assert all(0.3 < share < 0.7 for share in agreement_of_first_slices(made_up(20_000, 0.5, 0)))


def test_a_slice_is_measured_on_images_that_did_not_define_it():
    """With more features than images, some direction always fits the failures, however random they are."""
    rng = np.random.default_rng(0)
    standardise = Standardiser(np.zeros(2000), np.ones(2000))
    found = []
    for _ in range(20):
        val = Sample(rng.normal(size=(200, 2000)), np.arange(200) % 2, np.zeros(200, int))
        logits = rng.normal(size=(200, 2))
        found += discovery.discover(val, logits, standardise, seed=0)
    assert len(found) <= 8, "a tenth of the 80 proposals"
    margins = discovery.margins(logits)[:, 0]
    own = val.labels == 0
    inside = discovery._plane(val, -margins, np.ones(200, bool), 0, standardise).beyond(val.features) > 0
    assert margins[own & ~inside].mean() - margins[own & inside].mean() > 1.5


@pytest.mark.parametrize("seed", range(5))
def test_the_chance_of_a_gap_is_fishers(seed):
    right, inside = np.random.default_rng(seed).random((2, 40)) < [[0.7], [0.4]]
    table = [[(~right & side).sum(), (right & side).sum()] for side in (inside, ~inside)]
    assert discovery.fisher_p_value(right, inside) == pytest.approx(
        stats.fisher_exact(table, alternative="greater").pvalue
    )


@pytest.mark.parametrize("seed", range(5))
def test_margins_and_ranks_of_all_classes_at_once_are_those_of_each(seed):
    rng = np.random.default_rng(seed)
    logits = rng.integers(-3, 3, (60, 7)).astype(float)  # With ties and gaps.
    labels = rng.choice([0, 1, 2, 5, 6], 60)
    ranks = discovery._ranks_within_classes(logits[:, 0], labels)
    for label in range(7):
        others = np.delete(logits, label, axis=1)
        np.testing.assert_array_equal(discovery.margins(logits)[:, label], logits[:, label] - others.max(axis=1))
        own = labels == label
        np.testing.assert_allclose(ranks[own], stats.rankdata(logits[own, 0]) / (own.sum() + 1) - 0.5)
