"""The finding says in a few sentences what a verdict means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.analysis import verdict
from vitspur.analysis.groups import Groups, SplitResult, only_prediction
from vitspur.analysis.scored import Scored
from vitspur.analysis.shift import LARGE, Outcome
from vitspur.data.records import Column
from vitspur.errors import first_few


def finding(result: SplitResult, split: str, groups: Groups, attribute_name: str, model_labelled: bool = False) -> str:
    """Returns the finding from a table of groups alone, which knows nothing of units or of where mistakes go."""
    if only := only_prediction(result):
        return f"The model predicts {only} for every {split} image, so the table says nothing about a shortcut."
    if not any(groups.attributes):
        return without_attribute(result)
    counts = [(group["correct"], group["count"] - group["correct"]) for group in result["groups"].values()]
    cells, wrong = np.divmod(np.arange(2 * len(counts)).repeat(np.ravel(counts)), 2)
    labels, codes = np.divmod(cells, len(groups.attributes))
    offsets = np.random.default_rng(0).integers(1, len(groups.classes), len(labels))
    scored = Scored(groups.classes, labels, (labels + wrong * offsets) % len(groups.classes))
    column = Column(attribute_name, groups.attributes, codes, model_labelled)
    return about(verdict.outcomes(scored, [column])[attribute_name], column, scored, result)


def against_the_baseline(result: Mapping[str, Any], split: str) -> str:
    """Returns a warning if always naming the commonest class would do as well, or nothing."""
    average, baseline, confusion = result["average"], result["majority_baseline"], result["confusion"]
    if result["average_interval"][0] > baseline:
        return ""
    commonest = max(confusion, key=lambda label: sum(confusion[label].values()))
    return (
        f"Warning: the model {'does no better' if average <= baseline else 'is not clearly better'} than the majority "
        f"baseline. It gets {average:.1%} of the {split} images right, and always answering {commonest} gets "
        f"{baseline:.1%}."
    )


def without_attribute(result: Mapping[str, Any]) -> str:
    return f"The data has no attribute, so the table cannot show a shortcut; the worst class is {_worst(result)}."


def about(outcome: Outcome, column: Column, scored: Scored, result: Mapping[str, Any]) -> str:
    """Returns the finding on one attribute, whose groups have `result`."""
    name, effect = column.name, outcome.effect
    if column.model_labelled:
        worst = _worst(result)
        return f"The attribute is model-labelled, so the table cannot prove a shortcut; the worst group is {worst}."
    if effect and outcome.verdict == "shortcut":
        return f"The model leans on the {name} as a shortcut: {_shift(effect, name, len(scored.classes))}"
    if effect and effect["kind"] == "loss":
        elsewhere, here = sides(effect).values()
        loss = (
            f"The model does worse when the {name} is {here}: it gets {effect['own']['with']:.1%} right, against "
            f"{effect['own']['without']:.1%} when it is {elsewhere}, class for class. That is {points(effect)}."
        )
        if outcome.verdict == "harder":
            return f"{loss} No class is clearly favoured, so these images are harder; that is no sign of a shortcut."
        return f"{loss} The data cannot tell whether all classes share this loss, or whether it is a shortcut."
    if outcome.verdict == "none_found":
        return (
            f"There is no clear sign that the model leans on the {name}, and there were enough images to show it: "
            f"no class loses more than {np.ceil(100 * (outcome.ruled_out or 0)):.0f} points with any {name}."
        )
    if (scored.predicted == scored.predicted[0]).all():
        only = scored.classes[scored.predicted[0]]
        return f"The model predicts {only} for every image, so the table says nothing about a shortcut."
    if effect and not outcome.undecided:
        return f"The model is not clearly better than guessing, so the data cannot tell whether it leans on the {name}."
    if not effect:
        return (
            f"No two classes both occur with the same two values of the {name}, so the table cannot show a shortcut; "
            f"the worst group is {_worst(result)}."
        )
    explained = ", which merely harder images could also give" * (effect["interval"][0] > 0)
    return (
        f"The data cannot tell whether the model leans on the {name}. There is no clear sign: the strongest effect is "
        f"{points(effect)}{explained}. But one of {100 * LARGE:.0f} points or more is not ruled out for "
        f"{first_few(outcome.undecided, 3)}."
    )


def points(effect: Mapping[str, Any]) -> str:
    low, high = (rounded(end) for end in effect["interval"])
    return f"{rounded(effect['size'])} points (95% interval: {low} to {high})"


def with_interval(share: float, interval: Sequence[float]) -> str:
    """Returns a share and its interval in points, for a table."""
    return "{} ({} to {})".format(*map(rounded, [share, *interval]))


def rounded(share: float) -> str:
    """Returns a share in points, with a decimal where it would else pass for nothing."""
    return f"{100 * share:z.{int(abs(share) < 0.02)}f}"


def sides(effect: Mapping[str, Any]) -> dict[str, str]:
    """Returns the words for the value and for its absence, the side on which the model does better first."""
    words = {"without": effect["other_value"] or f"not {effect['value']}", "with": effect["value"]}
    return words if effect["worse"] == "with" else dict(reversed(words.items()))


def _shift(effect: Mapping[str, Any], name: str, classes: int) -> str:
    ((better, first), (worse, second)), own, others = sides(effect).items(), effect["own"], effect["others"]
    if effect["kind"] == "draws":
        return (
            f"it answers {effect['class']} for {own[better]:.1%} of the other classes' images when the {name} is "
            f"{first}, and for {own[worse]:.1%} when it is {second}. The effect is {points(effect)}."
        )
    return (
        f"it gets {own[better]:.1%} of class {effect['class']} right when the {name} is {first}, and {own[worse]:.1%} "
        f"when it is {second}, while the other {'class goes' if classes == 2 else 'classes go'} from "
        f"{others[better]:.1%} to {others[worse]:.1%}. The effect is {points(effect)}."
    )


def _worst(result: Mapping[str, Any]) -> str:
    return f"{result['worst_group_name']}, at {result['worst_group']:.1%}"
