"""These sentences say what an attribute's verdict means."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vitspur.data.records import Column
from vitspur.display.tables import points_in_a_sentence
from vitspur.errors import first_few
from vitspur.stats.scored import Scored
from vitspur.stats.shift import LARGE, AttributeTest

Effect = Mapping[str, Any]


def against_the_baseline(result: Mapping[str, Any], split: str) -> str:
    """Returns a warning if always naming the commonest class would do as well, or nothing."""
    average = result["average"]
    baseline = result["majority_baseline"]
    is_perfect_on_one_class = average == 1 and baseline == 1
    if result["average_interval"][0] > baseline or is_perfect_on_one_class:
        return ""
    confusion = result["confusion"]
    commonest = max(confusion, key=lambda label: sum(confusion[label].values()))
    comparison = "does no better" if average <= baseline else "is not clearly better"
    return (
        f"Warning: the model {comparison} than the majority baseline. It gets {average:.1%} of the {split} images "
        f"right, and always answering {commonest} gets {baseline:.1%}."
    )


def without_attribute(result: Mapping[str, Any]) -> str:
    return f"The data has no attribute, so the table cannot show a shortcut; the worst class is {_worst(result)}."


def about_an_attribute(test: AttributeTest, column: Column, scored: Scored, result: Mapping[str, Any]) -> str:
    """`result` has the accuracy of the attribute's groups."""
    name = column.name
    effect = test.effect
    if column.model_labelled:
        worst = _worst(result)
        return f"The attribute is model-labelled, so the table cannot prove a shortcut; the worst group is {worst}."
    if effect and test.verdict == "shortcut":
        return f"The model relies on the {name} as a shortcut: {_shift(effect, name, len(scored.classes))}"
    if effect and effect["kind"] == "loss":
        loss = _loss(effect, name)
        if test.verdict == "harder":
            return f"{loss} No class is clearly favoured, so these images are harder; that is no sign of a shortcut."
        return f"{loss} The data cannot tell whether all classes share this loss, or whether it is a shortcut."
    if test.verdict == "none_found":
        return (
            f"There is no clear sign that the model relies on the {name}, and there were enough images to show it: "
            f"no class loses more than {np.ceil(100 * (test.ruled_out or 0)):.0f} points with any {name}."
        )
    if (scored.predicted == scored.predicted[0]).all():
        only = scored.classes[scored.predicted[0]]
        return f"The model predicts {only} for every image, so the table says nothing about a shortcut."
    if not effect:
        return (
            f"No two classes both occur with the same two values of the {name}, so the table cannot show a shortcut; "
            f"the worst group is {_worst(result)}."
        )
    if not test.undecided:
        return (
            f"The model is not clearly better than guessing, so the data cannot tell whether it relies on the {name}."
        )
    strongest = _size(effect)
    if effect["interval"][0] > 0:
        strongest += ", which merely harder images could also give"
    return (
        f"The data cannot tell whether the model relies on the {name}. There is no clear sign: the strongest effect is "
        f"{strongest}. But one of {100 * LARGE:.0f} points or more is not ruled out for {first_few(test.undecided, 3)}."
    )


def sides(effect: Effect) -> tuple[str, str]:
    """Returns `with` and `without`, the one on which the model does better first."""
    return ("without", "with") if effect["worse"] == "with" else ("with", "without")


def value_on(effect: Effect, side: str) -> str:
    """Returns the words for the attribute's value on a side."""
    if side == "with":
        return str(effect["value"])
    return effect["other_value"] or f"not {effect['value']}"


def _loss(effect: Effect, name: str) -> str:
    return (
        f"The model does worse when the {name} is {value_on(effect, 'with')}: it gets {effect['own']['with']:.1%} "
        f"right, against {effect['own']['without']:.1%} when it is {value_on(effect, 'without')}, class for class. "
        f"That is {_size(effect)}."
    )


def _shift(effect: Effect, name: str, num_classes: int) -> str:
    better, worse = sides(effect)
    own = effect["own"]
    others = effect["others"]
    if effect["kind"] == "draws":
        return (
            f"it answers {effect['class']} for {own[better]:.1%} of the other classes' images when the {name} is "
            f"{value_on(effect, better)}, and for {own[worse]:.1%} when it is {value_on(effect, worse)}. "
            f"The effect is {_size(effect)}."
        )
    others_go = "class goes" if num_classes == 2 else "classes go"
    return (
        f"it gets {own[better]:.1%} of class {effect['class']} right when the {name} is {value_on(effect, better)}, "
        f"and {own[worse]:.1%} when it is {value_on(effect, worse)}, while the other {others_go} from "
        f"{others[better]:.1%} to {others[worse]:.1%}. The effect is {_size(effect)}."
    )


def _size(effect: Effect) -> str:
    return points_in_a_sentence(effect["size"], effect["interval"])


def _worst(result: Mapping[str, Any]) -> str:
    return f"{result['worst_group_name']}, at {result['worst_group']:.1%}"
