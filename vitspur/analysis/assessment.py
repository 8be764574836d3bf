"""An assessment has each attribute's figures and verdict, for `train`, `eval`, `audit` and `score` alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vitspur.analysis import finding, verdict
from vitspur.analysis.groups import Groups, by_group
from vitspur.analysis.performance import OperatingPoint, performance
from vitspur.analysis.scored import Scored
from vitspur.analysis.shift import MAX_VALUES
from vitspur.data.records import Column, is_missing

LISTED = 50  # of the undecided groups


class Answers(NamedTuple):
    scored: Scored
    columns: Sequence[Column]


def assess(
    splits: Mapping[str, Answers],
    judged: Mapping[str, Any],
    point: OperatingPoint,
    training: tuple[np.ndarray, Sequence[Column]] | None = None,
) -> dict[str, Any]:
    """Returns the keys of `results.json` that hold the verdict, which is that of the last split.

    `judged` is that split's own result, and `training` has the training images' labels and attributes.
    """
    split, (scored, columns) = list(splits.items())[-1]
    places, attributes = {column.name: place for place, column in enumerate(columns)}, dict[str, Any]()
    for name, outcome in verdict.outcomes(scored, columns).items():
        column = columns[places[name]]
        train_counts = np.zeros((len(scored.classes), len(column.values)), int)
        if training:
            np.add.at(train_counts, (training[0], training[1][places[name]].codes), 1)
        groups = Groups(scored.classes, column.values, train_counts)
        figures = {key: _figures(one.scored, one.columns[places[name]], groups, point) for key, one in splits.items()}
        attributes[name] = {
            "verdict": outcome.verdict,
            "finding": finding.about(outcome, column, scored, figures[split]),
            "effect": outcome.effect,
            "ruled_out": outcome.ruled_out,
            "undecided": outcome.undecided[:LISTED],
            "missing": int((~column.known).sum()),
            "splits": figures,
        }
    sentence = next((one["finding"] for one in attributes.values()), finding.without_attribute(judged))
    return {
        "verdict": verdict.strongest(one["verdict"] for one in attributes.values()),
        "judged_on": split,
        "beats_chance": verdict.beats_chance(scored),
        "finding": " ".join(filter(None, [finding.against_the_baseline(judged, split), sentence])),
        "attributes": attributes,
    }


def warnings(assessment: Mapping[str, Any]) -> list[str]:
    """Announces each worst group that is one of missing values."""
    found = []
    for name, attribute in assessment["attributes"].items():
        result = attribute["splits"][assessment["judged_on"]]
        if (known := result["worst_known_group_name"]) != result["worst_group_name"]:
            others = f" Of the others it is {known}, at {result['groups'][known]['accuracy']:.1%}." if known else ""
            found.append(f"The worst group, {result['worst_group_name']}, is one whose {name} is missing.{others}")
    return found


def _figures(scored: Scored, column: Column, groups: Groups, point: OperatingPoint) -> dict[str, Any]:
    result, counts = by_group(scored, column.codes, groups), np.bincount(column.codes)
    known = [not is_missing(value) for value in column.values] * len(scored.classes)
    accuracies = {
        name: group["accuracy"] or 0.0
        for (name, group), is_known in zip(result["groups"].items(), known, strict=True)
        if is_known and group["count"]
    }
    commonest = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_VALUES)])
    return {
        **result,
        "worst_known_group_name": min(accuracies, key=accuracies.__getitem__, default=None),
        "values": {column.values[code]: performance(scored[column.codes == code], point) for code in commonest},
    }
