"""The test of a grafted concept, and the estimates that carry a word to other images."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from vitspur.checks.estimates import PENALTY, Estimator
from vitspur.stats.grafts import Grafted


def grafted(rng, moves, spread=1.0, **shared):
    labels = np.arange(len(moves)) % 2
    scores = 4 * labels - 2 + spread * rng.normal(size=len(moves))
    without, with_it = (np.column_stack([0 * scores, scores + sign * moves / 2]) for sign in (-1, 1))
    sources = dict.fromkeys(("donors", "controls", "units"), np.arange(len(moves))) | shared
    return Grafted(np.array([False, True]), labels, without, with_it, **sources, distance=4.0)


def test_the_scores_interval_is_students():
    rng = np.random.default_rng(0)
    moves = rng.normal(1, 2, 30)
    assert np.allclose(grafted(rng, moves).move()[1:], np.divide(stats.ttest_1samp(moves, 0).confidence_interval(), 4))


@pytest.mark.parametrize("kind", ["donors", "controls", "units"])
def test_a_few_sources_with_effects_of_their_own_raise_no_more_false_alarms_than_the_level(kind):
    rng = np.random.default_rng(0)
    sources = np.arange(80) % 5
    verdicts = [grafted(rng, 3 * rng.normal(size=5)[sources], **{kind: sources}).verdict(0.05) for _ in range(300)]
    assert verdicts.count("shortcut") / 300 < 0.08


def test_a_large_move_is_a_shortcut_and_a_clear_but_small_one_is_not():
    rng = np.random.default_rng(0)
    for move, verdict in ((2.0, "shortcut"), (0.1, "none_found"), (-2.0, "none_found")):
        assert grafted(rng, rng.normal(move, 0.05, 60), spread=0.1).verdict(0.001) == verdict
    assert grafted(rng, np.full(6, 9.0)).verdict(0.05) == "inconclusive"


def test_estimates_are_scikit_learns_ridge():
    rng = np.random.default_rng(0)
    summaries = rng.normal(size=(25, 40)) / 6
    values = rng.normal(3, size=(25, 2))
    estimator = Estimator(summaries[:20], values[:20])
    assert np.allclose(estimator(summaries), Ridge(PENALTY).fit(summaries[:20], values[:20]).predict(summaries))
    assert np.allclose(
        estimator.left_out, cross_val_predict(Ridge(PENALTY), summaries[:20], values[:20], cv=LeaveOneOut())
    )
