"""The verdict's error rates, and the metrics against other libraries."""

import collections
import runpy

import numpy as np
import pytest
from helpers import ROOT
from scipy import special, stats
from sklearn import metrics

from vitspur.checks.groups import assessment
from vitspur.data.records import MISSING, Column
from vitspur.stats import contrasts, unit_bootstrap
from vitspur.stats.attributes import run_tests
from vitspur.stats.groups import Groups, by_group
from vitspur.stats.intervals import Bounded
from vitspur.stats.performance import OperatingPoint, performance
from vitspur.stats.scored import Scored
from vitspur.stats.verdicts import strongest

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/verdict_simulation.py"))
World, planted, verdict = (SIMULATION[name] for name in ("World", "planted", "verdict"))


def exactly(accuracies, sizes, values="abcdefgh"):
    """Groups with just these accuracies, by class and value. A mistake names the next class."""
    accuracies = np.array(accuracies)
    sizes = np.broadcast_to(sizes, accuracies.shape)
    labels, codes = np.divmod(np.arange(sizes.size).repeat(sizes.ravel()), sizes.shape[1])
    wrong = np.concatenate([np.arange(n) >= round(n * p) for n, p in zip(sizes.flat, accuracies.flat, strict=True)])
    classes = tuple(f"c{number}" for number in range(len(sizes)))
    return Scored(classes, labels, (labels + wrong) % len(sizes)), Column("x", tuple(values[: sizes.shape[1]]), codes)


def assessed(scored, *columns):
    groups = Groups(scored.classes, columns[0].values, np.zeros((len(scored.classes), len(columns[0].values)), int))
    result = by_group(scored, columns[0].codes, groups) | performance(scored, OperatingPoint())
    return assessment.assess({"test": assessment.Answers(scored, columns)}, result, OperatingPoint())


@pytest.mark.parametrize(
    "world",
    [
        World(2, 2, 1, 2000),
        World(2, 50, 1, 3000),
        World(3, 3, 1, 5000, uneven=True),
        World(2, 3, 10, 2000, per_unit=5, uneven=True),
        World(200, 2, 1, 6000),
    ],
    ids=str,
)
def test_false_shortcuts_are_rare(world):
    rng = np.random.default_rng(0)
    losses = SIMULATION["LOSSES"] * (6 if world.classes * world.attributes > 9 else 20)
    alarms = sum(verdict(*world.draw(loss, rng)) == "shortcut" for loss in losses)
    assert alarms <= stats.binom.ppf(0.99, len(losses), 0.05)


@pytest.mark.parametrize(("accuracies", "size"), SIMULATION["SHORTCUTS"][:2])
def test_shortcuts_are_found_and_their_intervals_cover_the_truth(accuracies, size):
    rng = np.random.default_rng(0)
    found = [run_tests(*planted(np.array(accuracies), size, rng))["a"] for _ in range(100)]
    assert sum(one.verdict == "shortcut" for one in found) >= 90
    assert sum(one.effect["interval"][0] <= 0.2 <= one.effect["interval"][1] for one in found) >= 90


@pytest.mark.parametrize(
    ("accuracies", "sizes", "expected"),
    [
        ([[0.9, 0.8], [0.9, 0.8]], 500, "harder"),
        ([[0.98, 0.94], [0.8, 0.4]], 5000, "harder"),  # both classes' errors triple
        ([[0.95, 0.77], [0.7, 0.62]], 5000, "harder"),  # two answers in five become guesses
        ([[0.9, 0.8], [0.9, 0.8]], [[5000, 200], [200, 5000]], "harder"),
        ([[0.99, 0.99], [0.6, 0.6]], [[5000, 500], [500, 5000]], "none_found"),  # one class is just harder
        ([[0.9, 0.9], [0.9, 0.9]], 500, "none_found"),
        ([[0.9, 0.9], [0.9, 0.9]], 10, "inconclusive"),
        ([[0.9, 0.9, 0.9], [0.9, 0.9, 1]], [[500, 500, 500], [500, 500, 2]], "inconclusive"),
        ([[1, 1], [0, 0]], 500, "inconclusive"),  # it has learnt nothing
        ([[0.9, 0], [0, 0.9]], [[500, 0], [0, 500]], "inconclusive"),
        ([[0.99, 0.5], [0, 0.9]], [[500, 500], [0, 500]], "inconclusive"),  # the loss may be shared
        ([[1, 0], [0, 1]], 10, "shortcut"),
        ([[1, 1], [1, 0.2]], 30, "shortcut"),
        ([[0.95, 0.5], [0.95, 0.9]], 500, "shortcut"),
    ],
)
def test_the_four_verdicts(accuracies, sizes, expected):
    assert assessed(*exactly(accuracies, sizes))["verdict"] == expected


def test_one_hard_value_is_no_shift_at_the_other_values():
    sizes = [[8000, 500, 500], [500, 500, 8000]]
    assert assessed(*exactly([[0.7, 0.9, 0.9]] * 2, sizes))["verdict"] == "harder"


def test_the_effect_and_its_words():
    found = assessed(*exactly([[0.95, 0.9], [0.9, 0.5]], 1000, ("day", "night")))
    effect = found["attributes"]["x"]["effect"]
    assert (effect["class"], effect["value"], effect["size"]) == ("c1", "night", pytest.approx(0.35))
    half = 1.96 * np.sqrt((0.95 * 0.05 + 2 * 0.9 * 0.1 + 0.25) / 1000)
    assert effect["interval"] == pytest.approx([0.35 - half, 0.35 + half], abs=0.003)
    assert "90.0% of class c1 right when the x is day, and 50.0% when it is night" in found["finding"]
    assert "from 95.0% to 90.0%. The effect is 35 points" in found["finding"]


def test_a_value_that_draws_every_class_towards_one():
    rng = np.random.default_rng(0)
    scored, (column,) = planted(np.full((100, 2), 0.9), 10, rng)
    predicted = np.where((column.codes == 1) & (rng.random(len(scored)) < 0.2), 7, scored.predicted)
    found = assessed(Scored(scored.classes, scored.labels, predicted), column)
    assert found["verdict"] == "shortcut" and "it answers 7 for" in found["finding"]


def test_copies_within_a_unit_add_no_evidence():
    scored, column = exactly([[0.9, 0.7], [0.7, 0.9]], 10)
    rows = np.arange(len(scored)).repeat(20)
    copies = scored[rows]
    repeated = column._replace(codes=column.codes[rows])
    assert assessed(copies, repeated)["verdict"] == "shortcut"
    once, counted = (
        one["attributes"]["x"]
        for one in (
            assessed(scored, column),
            assessed(Scored(scored.classes, copies.labels, copies.predicted, units=rows), repeated),
        )
    )
    assert counted["verdict"] == "inconclusive"
    assert counted["effect"]["interval"] == pytest.approx(once["effect"]["interval"])
    group = counted["splits"]["test"]["groups"]["c0/a"]
    assert (group["count"], group["units"]) == (200, 10)
    assert group["interval"] == pytest.approx(once["splits"]["test"]["groups"]["c0/a"]["interval"])


@pytest.mark.parametrize("seed", range(5))
def test_units_that_span_groups_are_counted_as_by_hand(seed):
    labels, codes, units = np.random.default_rng(seed).integers([[3], [4], [15]], size=(3, 200))
    found = contrasts._squares(labels, codes, units, (3, 4))
    for side, label, value in np.ndindex(2, 3, 4):
        members = (labels == label) & ((codes == value) != side)
        assert found[side, label, value] == sum(n * n for n in collections.Counter(units[members]).values())


def test_each_attribute_tried_widens_the_intervals_and_the_strongest_leads():
    scored, column = exactly([[0.95, 0.85], [0.85, 0.95]], 100)
    noise = [Column(f"n{n}", ("a", "b"), np.random.default_rng(n).integers(2, size=400)) for n in range(9)]
    alone, among = (assessed(scored, *columns)["attributes"] for columns in ([column], [*noise, column]))
    assert next(iter(among)) == "x"
    assert among["x"]["effect"]["interval"][0] < alone["x"]["effect"]["interval"][0] - 0.01
    assert strongest(["none_found", "inconclusive"]) == "inconclusive" == strongest([])
    assert strongest(["inconclusive", "harder"]) == "harder"


@pytest.mark.parametrize("missing", [MISSING, "NA", "nan"])
def test_missing_values_have_no_say_but_are_announced(missing):
    found = assessed(*exactly([[0.9, 0.88, 0], [0.9, 0.9, 1]], 500, ("a", "b", missing)))
    assert (found["verdict"], found["attributes"]["x"]["missing"]) == ("none_found", 1000)
    assert assessment.warnings(found) == [
        f"The worst group, c0/{missing}, is one whose x is missing. Of the others it is c0/b, at 88.0%."
    ]


def test_a_model_below_the_baseline_is_warned_of_first():
    assert assessed(*exactly([[0.8, 0.8], [0.6, 0.6]], [[400], [100]]))["finding"].startswith(
        "Warning: the model does no better than the majority baseline. It gets 76.0% of the test images right, and "
        "always answering c0 gets 80.0%."
    )
    assert "baseline" not in assessed(*exactly([[0.9, 0.9]] * 2, 100))["finding"]


def test_exact_limits_are_scipys():
    for hits, size in [(0, 5), (3, 3), (1, 40), (17, 100)]:
        found = Bounded.share(np.array(hits / size), np.array(size), 0.001)
        assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(hits, size).proportion_ci(0.998)))


def random_answers(seed, classes):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, 300, p=special.softmax(np.arange(classes) / 3))
    logits = (rng.normal(size=(300, classes)) + 1.5 * np.eye(classes)[labels]).round(10 if classes > 2 else 1)
    return Scored(tuple("abcde"[:classes]), labels, logits.argmax(1), logits), rng.integers(3, size=300)


@pytest.mark.parametrize("seed", range(8))
def test_metrics_are_scikit_learns(seed):
    scored, _ = random_answers(seed, classes := 2 + seed % 4)
    truth = scored.labels
    said = scored.predicted
    chances = special.softmax(scored.logits, axis=1)
    found = performance(scored, OperatingPoint("a", 0.3))
    scores = np.diff(scored.logits)[:, 0] if classes == 2 else chances
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(truth, scores, multi_class="ovr"))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, said))
    assert found["majority_baseline"] == max(np.mean(truth == label) for label in range(classes))
    rates = metrics.recall_score(truth == 0, chances[:, 0] >= 0.3, average=None)
    assert [found["specificity"], found["sensitivity"]] == pytest.approx(rates)
    matrix = [[found["confusion"][label].get(name, 0) for name in scored.classes] for label in scored.classes]
    assert matrix == metrics.confusion_matrix(truth, said).tolist()

    from sklearn.calibration import calibration_curve

    right, confidence = calibration_curve(truth == said, chances.max(1), n_bins=15)
    counts = np.histogram(chances.max(1), np.linspace(0, 1, 16))[0]
    assert found["calibration_error"] == pytest.approx(np.abs(right - confidence) @ counts[counts > 0] / 300, abs=1e-5)


def test_auroc_tells_apart_what_probabilities_round_to_one():
    logits = np.array([[0, 50], [0, 60], [0, 70], [0, 80]], np.float32)
    assert (
        performance(Scored(("a", "b"), np.array([0, 0, 1, 1]), np.ones(4, int), logits), OperatingPoint())["auroc"] == 1
    )


@pytest.mark.parametrize("seed", range(2))
def test_figures_by_group_are_fairlearns(seed):
    fair = pytest.importorskip("fairlearn.metrics")
    scored, codes = random_answers(seed, 2)
    found = assessed(scored, Column("x", ("0", "1", "2"), codes))["attributes"]["x"]["splits"]["test"]
    answers = {"y_true": scored.labels, "y_pred": scored.predicted}
    wanted = {"average": metrics.accuracy_score, "balanced_accuracy": metrics.balanced_accuracy_score}
    wanted |= {"sensitivity": fair.true_positive_rate, "specificity": fair.true_negative_rate}
    by_value = fair.MetricFrame(metrics=wanted, sensitive_features=codes, **answers).by_group
    margins = {"y_true": scored.labels, "y_pred": np.diff(scored.logits)[:, 0]}
    by_value["auroc"] = fair.MetricFrame(metrics=metrics.roc_auc_score, sensitive_features=codes, **margins).by_group
    for value, row in by_value.iterrows():
        assert {key: found["values"][str(value)][key] for key in row.index} == pytest.approx(row.to_dict())
    both = {"label": scored.labels, "x": codes}
    frame = fair.MetricFrame(metrics=metrics.accuracy_score, sensitive_features=both, **answers)
    assert [group["accuracy"] for group in found["groups"].values()] == pytest.approx(frame.by_group.tolist())
    assert found["worst_group"] == pytest.approx(frame.group_min())


def test_the_paired_interval_is_that_of_the_differences_and_counts_units():
    rng = np.random.default_rng(0)
    first = rng.random(1000) < 0.7
    right = np.array([first, first | (rng.random(1000) < 0.1)])
    labels = np.arange(1000) % 2
    gap = unit_bootstrap.compare(right, labels, {}, None)["average"][2]
    assert gap[1:] == pytest.approx(tuple(stats.ttest_rel(*right[::-1] * 1.0).confidence_interval()), abs=0.002)
    rows = np.arange(1000).repeat(3)
    assert unit_bootstrap.compare(right[:, rows], labels[rows], {}, rows)["average"][2] == pytest.approx(gap)
