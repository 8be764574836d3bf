"""The page and the terminal lead with the verdict, its size, and what to do next."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vitspur.analysis import finding
from vitspur.config import INTERVENTIONS
from vitspur.errors import first_few
from vitspur.report.tables import Table, percent

WORDS = {
    "shortcut": "Shortcut",
    "harder": "Harder, but no shortcut found",
    "inconclusive": "Inconclusive",
    "none_found": "No shortcut found",
}
METRICS = {
    "average": "accuracy",
    "majority_baseline": "majority baseline",
    "balanced_accuracy": "balanced accuracy",
    "auroc": "AUROC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "calibration_error": "calibration error",
}

ASK = (
    "To test the background, marks, blur and the like with no labels, give this run to vitspur eval with "
    f"--config.eval.interventions={','.join(INTERVENTIONS)}."
)

Results = Mapping[str, Any]


class Bar(NamedTuple):
    label: str
    share: float
    is_worse: bool


@dataclasses.dataclass(frozen=True)
class Lead:
    verdict: str
    headline: str
    warning: str  # about the majority baseline
    finding: str
    bars: Mapping[str, Sequence[Bar]]  # by what they measure
    steps: Sequence[str]
    ranking: Table | None


def lead(results: Results) -> Lead:
    split, verdict = results["judged_on"], results["verdict"]
    warning = finding.against_the_baseline(results["splits"][split], split)
    names = [name for name, one in results["attributes"].items() if one["verdict"] == verdict]
    headline = f"{WORDS[verdict]}: {first_few(names, 4)}" if names else f"{WORDS[verdict]}: no attribute was given"
    sentences = results["finding"].removeprefix(warning).strip()
    if leading := results.get("leading"):
        bars = {
            title: [Bar(words, share, share < max(shares.values())) for words, share in shares.items()]
            for title, shares in leading["bars"].items()
        }
        headline, steps = f"{WORDS[verdict]}: {first_few(leading['names'], 4)}", _steps_after_intervening(results)
        return Lead(
            verdict, headline, warning, sentences, bars, steps, ranking(results) if results["attributes"] else None
        )
    table = ranking(results) if len(results["attributes"]) > 1 else None
    return Lead(verdict, headline, warning, sentences, _bars(results), _steps(results, bool(warning)), table)


def ranking(results: Results) -> Table:
    rows: list[Sequence[str]] = []
    for name, attribute in results["attributes"].items():
        effect, result = attribute["effect"], attribute["splits"][results["judged_on"]]
        size = finding.with_interval(effect["size"], effect["interval"]) if effect else "n/a"
        group = result["groups"][result["worst_group_name"]]
        worst = f"{result['worst_group_name']}: {group['correct']:,} of {group['count']:,}"
        rows.append([name, attribute["verdict"].replace("_", " "), size, worst])
    header = ["attribute", "verdict", "effect, in points", "worst group"]
    note = "An effect is accuracy lost. Its 95% interval allows for every class, value and attribute that was tried."
    return Table("The attributes, strongest first", header, rows, [], [note])


def figures_table(title: str, heading: str, by_name: Mapping[str, Results]) -> Table:
    """Returns the metrics of several sets of images, less those that none of them has."""
    keys = [key for key in METRICS if any(result[key] is not None for result in by_name.values())]
    rows: list[Sequence[str]] = [
        [name, f"{result['count']:,}", *(percent(result[key]) for key in keys)] for name, result in by_name.items()
    ]
    notes = [_operating_point(result) for result in list(by_name.values())[-1:] if result["positive_class"]]
    return Table(title, [heading, "images", *(METRICS[key] for key in keys)], rows, [], notes)


def in_a_line(result: Results) -> str:
    listed = ", ".join(f"{name} {percent(result[key])}" for key, name in METRICS.items() if result[key] is not None)
    return f"Overall: {listed}." + (f" {_operating_point(result)}" if result["positive_class"] else "")


def _operating_point(result: Results) -> str:
    at = f"a probability of {result['threshold']:g}" if result["threshold"] else "the model's own predictions"
    return f"Sensitivity and specificity are for {result['positive_class']}, at {at}."


def _strongest(results: Results) -> tuple[str, Results]:
    return next(iter(results["attributes"].items()), ("", {}))


def _bars(results: Results) -> dict[str, list[Bar]]:
    name, attribute = _strongest(results)
    if not ((effect := attribute.get("effect")) and effect["clear"]):
        return {}
    classes = list(results["splits"][results["judged_on"]]["predicted"])
    others = [one for one in classes if one != effect["class"]]
    measures = {
        "misses": {
            "own": f"Right on {effect['class']}",
            "others": f"Right on {'the other classes' if others[1:] else others[0]}",
        },
        "draws": {"own": f"Taken for {effect['class']}", "others": "Other mistakes"},
        "loss": {"own": "Right"},
    }[effect["kind"]]
    worse = max if effect["kind"] == "draws" else min
    return {
        title: [
            Bar(f"{name} is {words}", effect[key][side], effect[key][side] == worse(effect[key].values()))
            for side, words in finding.sides(effect).items()
        ]
        for key, title in measures.items()
    }


def _steps_after_intervening(results: Results) -> list[str]:
    name = results["leading"]["name"]
    if results["verdict"] == "shortcut":
        repair = "Repair it without training again: give this run to vitspur eval, with --config.refit.method=best."
        if "audit" in results:
            repair = "Add --write-training-data=DIR for edited images and groups to retrain on. Then audit again."
        elif results.get("refitted_head"):
            repair = "Export the run, which gets the refitted head. Repair, below, has what that gains and costs."
        return [
            "Look at the pairs: only what should not matter was changed.",
            repair,
            f"Collect images that vary the {name} within each class.",
        ]
    if results["verdict"] == "harder":
        return [f"Add training images of every class that vary in {name}."]
    if results["verdict"] == "none_found":
        return ["Nothing, for what was tried. A shortcut through anything else would not have shown here."]
    if results["leading"].get("unchecked"):
        return ["Give the check what it lacks, and ask again."]
    if results["leading"]["bars"]:
        return ["Ask again with more images, and a larger --config.eval.sample."]
    return [
        f"Look at the pictures. If “{name}” should not decide the class, note it in a column of the table, add "
        "images that go against it, and ask again."
    ]


def _steps(results: Results, below_baseline: bool) -> list[str]:
    name, attribute = _strongest(results)
    steps = ["Do not judge this model by its accuracy alone: look at each class."] * below_baseline
    if not attribute:
        return [
            *steps,
            "Note for each image what you suspect, such as its source, background or camera, in a column of the table. "
            "Then ask again, with that column as the attribute.",
            *[ASK] * ("audit" not in results and not results.get("properties")),
        ]
    effect = attribute["effect"]
    where = f"where the {name} is {finding.sides(effect)[effect['worse']]}" if effect else ""
    if results["verdict"] == "shortcut":
        whose = f"of {effect['class']}" if effect["kind"] == "misses" else f"of classes other than {effect['class']}"
        (better, words), (worse, _) = finding.sides(effect).items()
        own, others = (effect[key][better] - effect[key][worse] for key in ("own", "others"))
        if effect["kind"] == "misses" and -others > own:  # It is the other classes that suffer, on the other side.
            whose, where = f"of classes other than {effect['class']}", f"where the {name} is {words}"
        repair, split = (
            f"Retrain so that each class counts the same with each {name}, and ask again.",
            results["judged_on"],
        )
        # A refit goes by the groups of training.
        if (
            "audit" not in results
            and attribute["splits"][split]["groups"].keys() == results["splits"][split]["groups"].keys()
        ):
            repair = "Repair it without training again: give this run to vitspur eval, with --config.refit.method=best."
        return [
            *steps,
            f"Look at the mistakes: the cue may be something that goes with the {name}.",
            f"Add training images {whose} {where}.",
            repair,
        ]
    if results["verdict"] == "harder":
        return [*steps, f"Check the images {where} for quality and wrong labels, and add such images to training."]
    if results["verdict"] == "none_found":
        return [*steps, "Nothing, for what was tried. A shortcut through anything else would not have shown here."]
    if not attribute["undecided"]:
        return [*steps, "Ask again with a model that has learnt the task, and an attribute that no model guessed."]
    return [*steps, f"Test on more images, a few hundred a group. Too few so far: {first_few(attribute['undecided'])}."]
