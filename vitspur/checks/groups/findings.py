"""An attribute's record becomes a finding, with bars for its effect and advice for its verdict."""

from collections.abc import Mapping
from typing import Any

from vitspur.checks.definitions import Definition
from vitspur.checks.findings import Bar, Finding
from vitspur.checks.groups.assessment import AttributeRecord
from vitspur.checks.groups.sentences import Effect, sides, value_on
from vitspur.errors import first_few

EXAMPLES = ("evidence", *(f"evidence_{number}" for number in range(2, 7)))  # the strongest attributes' galleries


def of_attribute(name: str, record: AttributeRecord, results: Mapping[str, Any]) -> Finding:
    split = results["judged_on"]
    effect = record["effect"] or {}
    classes = list(results["splits"][split]["predicted"])
    return Finding(
        name,
        record["verdict"],
        record["finding"],
        class_name=effect.get("class"),
        evidence="groups",
        effect=effect.get("size"),
        interval=effect.get("interval"),
        bars=_bars(name, effect, classes) if effect.get("clear") else {},
        examples=dict(zip(results["attributes"], EXAMPLES, strict=False)).get(name, ""),
        advice=_advice(name, record),
        definition=Definition("attribute", name),
    )


def _bars(name: str, effect: Effect, classes: list[str]) -> dict[str, list[Bar]]:
    if effect["kind"] == "misses":
        others = [other for other in classes if other != effect["class"]]
        rest = others[0] if len(others) == 1 else "the other classes"
        titles = {"own": f"Right on {effect['class']}", "others": f"Right on {rest}"}
    elif effect["kind"] == "draws":
        titles = {"own": f"Taken for {effect['class']}", "others": "Other mistakes"}
    else:
        titles = {"own": "Right"}
    bars = {}
    for key, title in titles.items():
        shares = effect[key]
        worst = max(shares.values()) if effect["kind"] == "draws" else min(shares.values())
        bars[title] = [
            Bar(f"{name} is {value_on(effect, side)}", shares[side], shares[side] == worst) for side in sides(effect)
        ]
    return bars


def _advice(name: str, record: AttributeRecord) -> list[str]:
    effect = record["effect"]
    if effect and record["verdict"] == "shortcut":
        return [
            f"Look at the mistakes: the cue may be something that goes with the {name}.",
            f"Add training images {_images_that_suffer(name, effect)}.",
        ]
    if effect and record["verdict"] == "harder":
        where = f"where the {name} is {value_on(effect, effect['worse'])}"
        return [f"Check the images {where} for quality and wrong labels, and add such images to training."]
    if record["verdict"] == "none_found":
        return []
    if record["undecided"]:
        return [f"Test on more images, a few hundred a group. Too few so far: {first_few(record['undecided'])}."]
    return ["Ask again with a model that has learnt the task, and an attribute that no model guessed."]


def _images_that_suffer(name: str, effect: Effect) -> str:
    better, worse = sides(effect)
    other_classes = f"of classes other than {effect['class']}"
    if effect["kind"] == "draws":
        return f"{other_classes} where the {name} is {value_on(effect, worse)}"
    own_loss = effect["own"][better] - effect["own"][worse]
    others_gain = effect["others"][worse] - effect["others"][better]
    if others_gain > own_loss:  # It is the other classes that suffer, on the other side.
        return f"{other_classes} where the {name} is {value_on(effect, better)}"
    return f"of {effect['class']} where the {name} is {value_on(effect, worse)}"
