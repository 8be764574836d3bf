"""Overlap weights, against their definition and their purpose."""

import numpy as np
import pytest

from vitspur.stats.overlap import overlap


def test_two_classes_weigh_one_less_the_probability_of_their_own():
    labels = np.repeat([0, 1, 0, 1], [9000, 1000, 2000, 3000])
    has_cue = np.repeat([0, 1], [10_000, 5000])
    weights, is_against = overlap(has_cue[:, None].astype(float), labels)
    expected = np.repeat([0.1, 0.9, 0.6, 0.4], [9000, 1000, 2000, 3000])
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=0.01)
    assert (is_against == (labels != has_cue)).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_cue_tells_the_class_under_the_weights(seed):
    rng = np.random.default_rng(seed)
    classes = 2 + seed % 3
    labels = rng.choice(classes, 8000, p=rng.dirichlet([8] * classes))
    rates = rng.uniform(0.15, 0.85, (classes, 5))
    cues = (rng.random((8000, 5)) < rates[labels]).astype(float)
    weights = overlap(cues, labels).weights
    means = np.array([np.average(cues[labels == label], 0, weights[labels == label]) for label in range(classes)])
    assert np.ptp(rates, axis=0).max() > 0.2 and np.ptp(means, axis=0).max() < 0.07
    np.testing.assert_allclose(np.bincount(labels, weights), 8000 / classes)
