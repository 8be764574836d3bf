"""A gate passes only what was tested. It tells a model that fell short from one of which too little is known."""

from collections.abc import Mapping
from typing import Any

from vitspur.data.records import Source, is_missing
from vitspur.errors import NotMetError, NotShownError, first_few
from vitspur.stats.verdicts import FLAGGED

Results = Mapping[str, Any]


def enforce(parts: Mapping[str, Results | None], fail_on_shortcut: bool, least_worst_group: float | None) -> None:
    """Takes the results by label, or under an empty name. A label that could not be audited has none."""
    unmet = []
    unshown = []
    for label, results in parts.items():
        where = f"For {label}, " if label else ""
        if results:
            short, doubts = _faults(results, fail_on_shortcut, least_worst_group)
            unmet += [where + sentence for sentence in short]
            unshown += [where + sentence for sentence in doubts]
        elif fail_on_shortcut or least_worst_group is not None:
            unshown.append(f"{label} could not be audited.")
    if unmet:
        raise NotMetError(" ".join([*unmet, *unshown]))
    if unshown:
        raise NotShownError(" ".join(unshown))


def _faults(results: Results, fail_on_shortcut: bool, least_worst_group: float | None) -> tuple[list[str], list[str]]:
    """Returns where the model falls short, and what has not been shown."""
    unmet: list[str] = []
    unshown: list[str] = []
    if fail_on_shortcut:
        if results["verdict"] in FLAGGED:
            unmet.append(f"--fail-on-shortcut: the verdict is {results['verdict']}.")
        elif doubt := _doubt(results):
            unshown.append(f"--fail-on-shortcut: {doubt}.")
    if least_worst_group is not None:
        flag = f"--min-worst-group={least_worst_group:g}"
        every = [part["splits"]["test"] for part in (results, *results["attributes"].values())]
        worst = min(every, key=lambda result: result["worst_group"])
        if worst["worst_group"] < least_worst_group:
            unmet.append(f"{flag}: {worst['worst_group_name']} is at {worst['worst_group']:.1%}.")
        if results["absent_groups"]:
            unshown.append(f"{flag}: there is no image of {first_few(results['absent_groups'])}.")
    return unmet, unshown


def _doubt(results: Results) -> str:
    failed = [check["name"] for check in results["checks"] if check["status"] == "failed"]
    if results["verdict"] == "inconclusive":
        return "the verdict is inconclusive"
    if failed:
        return f"these checks failed: {first_few(failed)}"
    return "" if results["beats_chance"] else "the model is not clearly better than guessing"


def absent_groups(source: Source, classes: int) -> list[str]:
    """Returns the groups without a judged image, among the first `classes`: any others are only the model's."""
    records = source.in_split("test")
    labels = [record.label for record in records]
    absent = [source.classes[label] for label in sorted(set(range(classes)) - set(labels))]
    for column in source.columns(records):
        present = set(zip(labels, column.codes.tolist(), strict=True))
        absent += [
            f"{source.classes[label]}/{value}"
            for label in sorted(set(labels))
            for code, value in enumerate(column.values)
            if (label, code) not in present and not is_missing(value)
        ]
    return absent
