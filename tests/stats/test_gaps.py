"""The statistics behind interventions and label-free repairs, on seeded draws."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from vitspur.annotators import segmentation
from vitspur.annotators.tokens import Patches
from vitspur.checks.background import edits
from vitspur.checks.listing import CHECKS
from vitspur.checks.properties import mark_search
from vitspur.data.records import Record
from vitspur.repairs import xrm
from vitspur.repairs.choosing import Judge
from vitspur.stats import gaps, screening
from vitspur.stats.scored import Scored

DRAWS = 100
NUM_TESTS = sum(check.most_tests for check in CHECKS)


def paired(rng, before, after, count=200, per_unit=1):
    """Each class has its accuracy `before` and `after`, and an image that is hard in one is hard in the other."""
    classes = len(before)
    units = np.arange(count) // per_unit
    labels = units % classes
    luck = rng.random(count)[units]
    wrong = (labels + rng.integers(1, classes, count)) % classes
    noisy = np.where(rng.random(count)[units] < 0.3, rng.random(count)[units], luck)
    first, second = (
        np.where(one < np.take(shares, labels), labels, wrong) for one, shares in ((luck, before), (noisy, after))
    )
    return gaps.Paired(
        Scored(tuple(map(str, range(classes))), labels, first, units=units if per_unit > 1 else None), second
    )


@pytest.mark.parametrize(
    ("before", "after", "options", "least", "most"),
    [
        ([0.9] * 2, [0.9] * 2, {}, 0, 0.05),
        ([0.9] * 10, [0.9] * 10, {}, 0, 0.05),
        ([0.8] * 2, [0.8] * 2, {"per_unit": 10}, 0, 0.05),
        ([0.95] * 2, [0.65] * 2, {}, 0, 0.05),
        ([0.95] * 5, [0.6] * 5, {"count": 1000}, 0, 0.05),
        ([0.95] * 2, [0.5, 0.97], {}, 0.9, 1),
    ],
)
def test_a_moved_property_is_a_shortcut_only_if_it_favours_a_class(before, after, options, least, most):
    rng = np.random.default_rng(0)
    verdicts = [gaps.between_levels(paired(rng, before, after, **options), NUM_TESTS) for _ in range(DRAWS)]
    assert least <= verdicts.count("shortcut") / DRAWS <= most


@pytest.mark.parametrize(("after", "least", "most"), [(0.95, 0, 0.05), (0.9, 0, 0.05), (0.7, 0.9, 1)])
def test_a_background_gap_must_clear_the_floor_and_its_interval_holds(after, least, most):
    rng = np.random.default_rng(0)
    drawn = [paired(rng, [0.95] * 2, [after] * 2) for _ in range(DRAWS)]
    assert least <= np.mean([gaps.against_a_control(one, NUM_TESTS) == "shortcut" for one in drawn]) <= most
    low, high = np.array([one.gap().interval for one in drawn]).T
    assert np.mean((low <= 0.95 - after) & (0.95 - after <= high)) >= 0.91  # 95%, less two standard errors


def test_a_few_images_clear_nothing():
    assert (
        gaps.against_a_control(paired(np.random.default_rng(0), [1, 1], [1, 1], count=20), NUM_TESTS) == "inconclusive"
    )


def test_screening_agrees_with_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    logits = rng.normal(size=(200, 2))
    margins = logits[:, 1] - logits[:, 0]
    values = np.round(rng.normal(size=(200, 3)) + np.column_stack([2 * labels, margins, 0 * labels]), 1)
    links = screening.links(values, labels, logits, None, screening.Thresholds(0.7, 0.15))
    np.testing.assert_allclose(links.auroc[:, 1], [roc_auc_score(labels, column) for column in values.T])
    within = np.mean([stats.spearmanr(values[labels == one, 1], margins[labels == one])[0] for one in (0, 1)])
    assert links.correlation[1, 1] == pytest.approx(within, abs=1e-3)
    assert (links.with_class[:, 1].tolist(), links.with_scores[:, 1].tolist()) == ([1, 0, 0], [0, 1, 0])


def test_no_mark_is_seen_in_noise():
    pixels = np.random.default_rng(0).integers(0, 256, (40, mark_search.SIDE, mark_search.SIDE, 3), np.uint8)
    assert mark_search.find(pixels, np.arange(40) % 2) == []


def test_a_mask_needs_an_object_that_stands_out():
    rng = np.random.default_rng(0)
    is_object = np.zeros((16, 16), int)
    is_object[4:12, 3:11] = 1
    noise = rng.normal(size=(10, 256, 8))
    patches = Patches.of(noise + 9 * np.eye(8)[is_object.ravel()], np.ones((10, 256)))
    weights = segmentation.fit(patches)
    assert (
        np.mean([(segmentation.segment(patches.tokens(row), weights) > 0.5) == is_object for row in range(10)]) > 0.98
    )
    assert not segmentation.fit(Patches.of(noise + 9, np.ones((10, 256)))).any()


@pytest.mark.parametrize("seed", range(5))
def test_donors_are_of_the_class_asked_for_and_never_of_the_same_unit(seed):
    labels, units = np.random.default_rng(seed).integers([[3], [8]], size=(2, 40))
    records = [Record(str(row), np.zeros(1), labels[row], 0, "val", unit=str(units[row])) for row in range(40)]
    for same in (True, False):
        donors = edits.pick_donors(records, same)
        assert (donors >= 0).all() and ((labels[donors] == labels) == same).all() and (units[donors] != units).all()


def test_xrm_marks_the_images_that_go_against_the_easy_cue():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    against = rng.random(600) < 0.05
    signs = np.column_stack([labels] + [labels ^ against] * 20) * 2 - 1
    features = signs + rng.normal(size=signs.shape) / 2
    assert np.mean(xrm.marked(features / features.std(axis=0), labels, 0) == against) > 0.99


def test_an_equal_head_seldom_seems_clearly_better_and_a_better_one_does():
    rng = np.random.default_rng(0)
    judge = Judge({"few": np.arange(12), "many": np.arange(12, 300)}, None)

    def heads(gain):
        shared = np.repeat([0, 2], [12, 288]) + rng.normal(size=300)
        return shared + rng.normal(0, 0.4, 300), 7 * (shared + rng.normal(0, 0.4, 300) + gain * (np.arange(300) < 12))

    equal, better = (np.mean([judge.gain(*heads(gain))[1] > 0 for _ in range(DRAWS)]) for gain in (0, 1))
    assert equal <= 0.08 and better >= 0.9
