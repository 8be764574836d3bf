"""Group metrics and the sentence about them."""

import math

import numpy as np
import pytest

from vitspur.checks.groups.assessment import Answers, assess
from vitspur.data.records import Column
from vitspur.stats.groups import Groups, by_group, group_result
from vitspur.stats.performance import OperatingPoint, performance
from vitspur.stats.scored import Scored

BIRDS = Groups(("landbird", "waterbird"), ("land", "water"), np.array([[70, 5], [5, 20]]))


def answers(*cells):
    """From (correct, count) for each of four groups."""
    rows = []
    for index, (correct, count) in enumerate(cells):
        label, attribute = divmod(index, 2)
        rows += [(label, attribute, label)] * correct + [(label, attribute, 1 - label)] * (count - correct)
    labels, attributes, predicted = np.transpose(rows)
    return labels, attributes, predicted


def scored(*cells, groups=BIRDS):
    labels, attributes, predicted = answers(*cells)
    return by_group(Scored(groups.classes, labels, predicted), attributes, groups)


def test_the_three_averages_on_a_case_where_they_differ():
    result = scored((10, 10), (15, 30), (5, 20), (36, 40))
    assert result["average"] == pytest.approx(0.66)
    assert result["train_weighted_average"] == pytest.approx(0.7 + 0.025 + 0.0125 + 0.18)
    assert result["group_mean"] == pytest.approx(0.6625)
    assert (result["worst_group"], result["worst_group_name"]) == (0.25, "waterbird/land")


def test_a_majority_group_can_be_the_worst():
    assert scored((1, 10), (9, 10), (9, 10), (9, 10))["worst_group_name"] == "landbird/land"


def test_an_empty_group_is_null_and_never_the_worst():
    result = scored((9, 10), (0, 0), (8, 10), (7, 10))
    assert result["groups"]["landbird/water"] == {"count": 0, "correct": 0, "accuracy": None, "interval": None}
    assert (result["worst_group"], result["worst_group_name"]) == (0.7, "waterbird/water")
    assert result["group_mean"] == pytest.approx(0.8)
    assert result["train_weighted_average"] is None


def test_wilson_interval_by_its_formula():
    assert group_result(144, 192)["interval"] == pytest.approx([0.68, 0.81], abs=0.005)
    z = 1.959963984540054
    for count in (1, 2, 17, 642):
        for correct in {0, count // 3, count}:
            centre = (correct + z * z / 2) / (count + z * z)
            half = z * math.sqrt(correct * (count - correct) / count + z * z / 4) / (count + z * z)
            assert group_result(correct, count)["interval"] == pytest.approx([centre - half, centre + half], abs=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_against_counting_example_by_example(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, 5)
    attributes = rng.integers(1, 5)
    size = rng.integers(1, 120)
    label, attribute, prediction = (rng.integers(0, high, size) for high in (classes, attributes, classes))
    train = rng.integers(1, 50, (classes, attributes))
    groups = Groups(tuple("abcd"[:classes]), tuple("wxyz"[:attributes]), train)
    result = by_group(Scored(groups.classes, label, prediction), attribute, groups)

    hits = {}
    for y, a, guess in zip(label, attribute, prediction, strict=True):
        hits.setdefault((y, a), []).append(y == guess)
    accuracy = {group: np.mean(values) for group, values in hits.items()}
    assert result["count"] == size
    assert result["average"] == pytest.approx(np.mean(label == prediction))
    assert result["group_mean"] == pytest.approx(np.mean(list(accuracy.values())))
    assert result["worst_group"] == result["groups"][result["worst_group_name"]]["accuracy"] == min(accuracy.values())
    for (y, a), values in hits.items():
        group = result["groups"][f"{'abcd'[y]}/{'wxyz'[a]}"]
        assert (group["correct"], group["count"]) == (sum(values), len(values))
    weighted = sum(train[group] * value for group, value in accuracy.items()) / train.sum()
    assert result["train_weighted_average"] == (pytest.approx(weighted) if len(hits) == train.size else None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([(99, 100), (60, 100), (20, 100), (95, 100)], "relies on the background as a shortcut: it gets 95.0%"),
        ([(90, 100), (88, 100), (86, 100), (91, 100)], "no clear sign"),
        ([(3, 3), (1, 3), (1, 3), (3, 3)], "no clear sign"),  # too few to tell
        ([(990, 1000), (99, 100), (50, 100), (500, 1000)], "no clear sign"),  # one class is just harder
        ([(20, 100), (99, 100), (99, 100), (20, 100)], "as a shortcut"),  # whatever training had
        ([(9, 10), (0, 0), (0, 0), (9, 10)], "cannot show a shortcut"),
        ([(10, 10), (10, 10), (0, 10), (0, 10)], "predicts landbird for every image"),
    ],
)
def test_the_finding_claims_only_what_the_table_shows(cells, expected):
    labels, attributes, predicted = answers(*cells)
    judged = Answers(Scored(BIRDS.classes, labels, predicted), [Column("background", BIRDS.attributes, attributes)])
    result = scored(*cells) | performance(judged.scored, OperatingPoint())
    assert expected in assess({"test": judged}, result, OperatingPoint())["finding"]
