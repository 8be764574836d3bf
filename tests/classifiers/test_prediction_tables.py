"""`score` and `audit` read a table of predictions alike: rightly, or with a message that names the column."""

import json

import numpy as np
import pets
import pytest
from helpers import refused
from sklearn.metrics import roc_auc_score

CLASSES = ("cat", "dog", "owl")
FIGURES = ("count", "average", "auroc", "calibration_error", "confusion")


@pytest.fixture
def both(audit, command):
    """Writes the columns, and returns what both commands print, and the figures on which they agree."""

    def call(labels, paths=None, **columns):
        paths = paths or [f"{number}.png" for number in range(len(labels))]
        rows = [{"path": path, "label": label} for path, label in zip(paths, labels, strict=True)]
        pets.write_csv("data.csv", list({row["path"]: row for row in rows}.values()))
        pets.write_csv("answers.csv", [row | {k: v[n] for k, v in columns.items()} for n, row in enumerate(rows)])
        audited, results = audit("--data=data.csv", "--predictions=answers.csv")
        scored = command("score", "answers.csv", "--json")
        assert audited.status == scored.status, (audited, scored)
        if not results:
            return (audited, scored), None
        figures = [{key: one[key] for key in FIGURES} for one in (results["splits"]["test"], json.loads(scored.stdout))]
        assert figures[0] == figures[1]
        return (audited, scored), figures[0]

    return call


def world(seed, classes=3, labelled=3):
    rng = np.random.default_rng(seed)
    labels = np.arange(30) % labelled
    chances = np.array([rng.dirichlet(1 + 2 * np.eye(classes)[label]) for label in labels])
    return np.array(CLASSES)[labels], chances, np.array(CLASSES)[chances.argmax(axis=1)]


def named(values, form):
    return {form.format(name): column for name, column in zip(CLASSES, np.transpose(values), strict=False)}


@pytest.mark.parametrize("seed", range(2))
def test_probabilities_percentages_and_logits_give_the_same_figures(both, seed):
    labels, chances, answers = world(seed)
    signed = np.char.add((100 * chances).astype(str), "%")
    forms = [named(chances, "prob_{}"), named(100 * chances, "{}_score"), named(signed, "{}")]
    for columns in [*forms, named(np.log(chances) + 3, "logit_{}")]:
        _, figures = both(labels, **columns)
        assert figures["average"] == np.mean(labels == answers)
        assert figures["auroc"] == pytest.approx(roc_auc_score(labels, chances, multi_class="ovr"))


def test_one_column_in_percent_is_read_if_its_name_says_so(both):
    labels, chances, answers = world(0, 2, 2)
    _, expected = both(labels, prediction=answers, prob_dog=chances[:, 1])
    assert both(labels, prediction=answers, p_cat=100 * chances[:, 0])[1] == expected
    for printed in both(labels, prediction=answers, score_dog=100 * chances[:, 1])[0]:
        refused(printed, "score_dog", "percentages")


@pytest.mark.parametrize("with_predictions", [True, False])
def test_a_class_that_the_data_lacks_counts_as_a_mistake(both, with_predictions):
    labels, chances, answers = world(1, labelled=2)
    columns = named(np.log(chances), "logit_{}") | ({"prediction": answers} if with_predictions else {})
    printed, figures = both(labels, **columns)
    assert "owl" in answers and figures["average"] == np.mean(labels == answers)
    assert figures["auroc"] == pytest.approx(
        np.mean([roc_auc_score(labels == CLASSES[n], chances[:, n]) for n in (0, 1)])
    )
    assert all("owl" in one.stderr for one in printed)


def test_a_bare_column_of_such_a_class_is_not_passed_over(both):
    labels, chances, _ = world(1, labelled=2)
    for printed in both(labels, **named(np.log(chances), "{}"))[0]:
        refused(printed, "owl")


def test_another_name_for_a_class_is_no_mistake(both):
    for printed in both(["cat", "dog"] * 6, prediction=["cat", "puppy"] * 6)[0]:
        refused(printed, "puppy", "not among the labels")
    assert both(["cat", "dog"] * 6, prediction=["Cat", "DOG"] * 6)[1]["average"] == 1


@pytest.mark.parametrize("kind", ["ranks", "top scores"])
def test_ranks_and_top_scores_are_no_classs_scores(both, kind):
    labels, chances, answers = world(2)
    columns = named((-chances).argsort().argsort() + 1, "score_{}")
    if kind == "top scores":
        columns = {f"score_{place}": column for place, column in enumerate(-np.sort(-chances).T)}
    for printed in both(labels, **columns)[0]:
        refused(printed, next(iter(columns)), kind)
    printed, figures = both(labels, prediction=answers, **columns)
    assert figures["auroc"] is None and all(f"Not read: {', '.join(columns)}" in one.stderr for one in printed)


def test_a_score_column_of_no_class_is_named(both):
    labels, chances, answers = world(3)
    _, expected = both(labels, **named(chances, "p_{}"))
    printed, figures = both(
        labels, prediction=answers, confidence=chances.max(1), p_value=[0.9] * 30, **named(chances, "p_{}")
    )
    assert figures == expected and all("Not read: confidence" in one.stderr for one in printed)


def test_numbered_columns_follow_the_predictions_where_their_order_is_in_doubt(both):
    labels, chances, answers = world(4)
    number = dict(zip(CLASSES, ("1", "10", "2"), strict=True))
    labels, answers = ([number[name] for name in column] for column in (labels, answers))
    columns = {f"logit_{place}": np.log(chances[:, place]) for place in range(3)}
    expected = np.mean([roc_auc_score(np.equal(labels, n), chances[:, at]) for at, n in enumerate(number.values())])
    assert both(labels, prediction=answers, **columns)[1]["auroc"] == pytest.approx(expected)
    for printed in both(labels, **columns)[0]:
        refused(printed, "1, 10, 2")


def test_a_repeated_row_counts_once_unless_it_differs(both):
    labels, chances, _ = world(5)
    rows = [*range(30), 0, 1, 1]
    paths = [f"{row}.png" for row in rows]
    jitter = np.random.default_rng(0).normal(0, 1e-7, (len(rows), 3)) * (np.arange(len(rows)) >= 30)[:, None]
    assert (
        both(labels[rows], paths, **named(chances[rows] + jitter, "prob_{}"))[1]
        == both(labels, **named(chances, "prob_{}"))[1]
    )
    for printed in both(labels[rows], paths, **named(chances[[*range(30), 7, 8, 9]], "prob_{}"))[0]:
        refused(printed, "0.png is on line 2 too")


def test_a_repeated_id_may_be_an_images_or_a_patients(command, here):
    pets.write_csv("answers.csv", [{"id": n // 2, "label": CLASSES[n // 2 % 2], "prediction": "cat"} for n in range(8)])
    refused(command("score", "answers.csv"), "image_id", "--unit-column=id")
    assert json.loads(command("score", "answers.csv", "--json", "--unit-column=id").stdout)["units"] == 4
