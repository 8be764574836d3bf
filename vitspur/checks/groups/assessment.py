"""An assessment has each attribute's figures and verdict, for `train`, `eval`, `audit` and `score` alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from vitspur.checks.groups import sentences
from vitspur.data.records import Column, is_missing
from vitspur.stats import attributes, verdicts
from vitspur.stats.groups import Groups, by_group
from vitspur.stats.performance import OperatingPoint, beats_chance, performance
from vitspur.stats.scored import Scored
from vitspur.stats.shift import MAX_VALUES
from vitspur.stats.verdicts import Verdict

MOST_UNDECIDED = 50  # groups that are listed


class Answers(NamedTuple):
    scored: Scored
    columns: Sequence[Column]


class TrainingImages(NamedTuple):
    labels: np.ndarray
    columns: Sequence[Column]


class AttributeRecord(TypedDict):
    verdict: Verdict
    finding: str
    effect: dict[str, Any] | None
    ruled_out: float | None
    undecided: list[str]
    missing: int
    splits: dict[str, dict[str, Any]]


def assess(
    splits: Mapping[str, Answers],
    judged: Mapping[str, Any],
    point: OperatingPoint,
    training: TrainingImages | None = None,
    num_tasks: int = 1,
) -> dict[str, Any]:
    """Returns the keys of the results that hold the verdict. It is that of the last split, whose result is `judged`."""
    split = list(splits)[-1]
    scored, columns = splits[split]
    places = {column.name: place for place, column in enumerate(columns)}
    records: dict[str, AttributeRecord] = {}
    for name, test in attributes.run_tests(scored, columns, num_tasks).items():
        place = places[name]
        column = columns[place]
        train_counts = np.zeros((len(scored.classes), len(column.values)), int)
        if training:
            np.add.at(train_counts, (training.labels, training.columns[place].codes), 1)
        groups = Groups(scored.classes, column.values, train_counts)
        figures = {
            key: _figures(answers.scored, answers.columns[place], groups, point) for key, answers in splits.items()
        }
        records[name] = AttributeRecord(
            verdict=test.verdict,
            finding=sentences.about_an_attribute(test, column, scored, figures[split]),
            effect=test.effect,
            ruled_out=test.ruled_out,
            undecided=test.undecided[:MOST_UNDECIDED],
            missing=int((~column.known).sum()),
            splits=figures,
        )
    sentence = next((record["finding"] for record in records.values()), sentences.without_attribute(judged))
    return {
        "verdict": verdicts.strongest(record["verdict"] for record in records.values()),
        "judged_on": split,
        "beats_chance": beats_chance(scored),
        "finding": f"{sentences.against_the_baseline(judged, split)} {sentence}".strip(),
        "attributes": records,
    }


def warnings(assessment: Mapping[str, Any]) -> list[str]:
    """Announces each worst group that is one of missing values."""
    announced = []
    for name, record in assessment["attributes"].items():
        result = record["splits"][assessment["judged_on"]]
        worst_known = result["worst_known_group_name"]
        if worst_known == result["worst_group_name"]:
            continue
        warning = f"The worst group, {result['worst_group_name']}, is one whose {name} is missing."
        if worst_known:
            warning += f" Of the others it is {worst_known}, at {result['groups'][worst_known]['accuracy']:.1%}."
        announced.append(warning)
    return announced


def _figures(scored: Scored, column: Column, groups: Groups, point: OperatingPoint) -> dict[str, Any]:
    result = by_group(scored, column.codes, groups)
    known = [not is_missing(value) for _ in scored.classes for value in column.values]
    accuracies = {
        name: group["accuracy"] or 0.0
        for (name, group), is_known in zip(result["groups"].items(), known, strict=True)
        if is_known and group["count"]
    }
    counts = np.bincount(column.codes)
    commonest = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_VALUES)])
    return {
        **result,
        "worst_known_group_name": min(accuracies, key=accuracies.__getitem__, default=None),
        "values": {column.values[code]: performance(scored[column.codes == code], point) for code in commonest},
    }
