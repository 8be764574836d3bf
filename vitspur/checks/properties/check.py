"""Marks, colour, blur and the like: what is correlated with a class stands apart from what the model relies on."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from vitspur.checks import findings, paired
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition
from vitspur.checks.findings import Association, Finding, Where
from vitspur.checks.paired import EditedPairs
from vitspur.checks.properties.experiments import INTERVENTIONS, Experiment, run_experiments
from vitspur.checks.properties.interventions import Cue
from vitspur.display.sections import Section
from vitspur.display.tables import Table, points_in_a_cell, points_in_a_sentence
from vitspur.errors import first_few
from vitspur.stats.verdicts import Verdict

WITHOUT_OVERLAP = 0.9  # an AUROC
METHOD = (
    "Each property is measured on {count:,} {split} images, and its AUROC says how well it separates a class from the "
    "others. If it clearly does, or if it is correlated with the model's scores within the classes, a sample is moved "
    "to its low level and to its high one. Only that gives a verdict. Size and aspect cannot be moved, nor can a mark "
    "at the centre, which may be the object. A property that does not cover the whole image is moved on the object and "
    "off it apart, and what is the object's own, such as the colour of a fruit, is no shortcut."
)
RELIES: dict[Verdict | None, str] = {
    "shortcut": "yes",
    "harder": "no, but it is harder",
    "none_found": "no",
    "inconclusive": "cannot tell",
    None: "not moved",
}
OPENINGS: dict[Verdict, str] = {
    "shortcut": "The model relies on the {} as a shortcut",
    "harder": "The {} makes images harder, but favours no class",
    "none_found": "The model does not rely much on the {}",
    "inconclusive": "The sample cannot tell whether the model relies on the {}",
}

Entry = TypedDict(
    "Entry",
    {
        "name": str,
        "class": str,
        "verdict": Verdict | None,  # None if it was not moved
        "where": Where,
        "goes_with": str,
        "offered": bool,  # whether it is correlated with the class
        "followed": bool,  # and with the model's scores
        "auroc": float | None,
        "correlation": float | None,
        "strength": float,
        "effect": dict[str, Any] | None,  # the clearest: of one class, in one direction
        "classes": NotRequired[dict[str, Any]],
        "picture": NotRequired[str],
    },
)


class Properties(EditingCheck):
    name = "properties"
    title = "Marks and image properties"
    question = "Does it change with a watermark, the brightness, a tint, blur, noise or compression?"
    pictures = tuple(f"property_{number}" for number in range(1, 7))
    most_tests = sum(intervention.most_tests for intervention in INTERVENTIONS)

    def run(self, context: Context) -> Outcome:
        experiments = sorted(context.once(run_experiments), key=_order)
        entries = [_entry(experiment, context.classes) for experiment in experiments]
        galleries = {}
        for picture, experiment, entry in zip(self.pictures, experiments, entries, strict=False):
            if experiment.pairs and experiment.verdict not in (None, "none_found"):
                answers = experiment.pairs.answers
                # The classes flip in opposite directions.
                right_first = answers.swap_sides(answers.labels == answers.favoured_class())
                roles = experiment.cue.low, experiment.cue.high
                title = f"The same image {' and '.join(roles)}, the right answer first"
                galleries[picture] = paired.flipped_gallery(context, title, experiment.pairs, right_first, roles)
                entry["picture"] = picture
        measured, _ = context.examined()
        record = {"split": measured.name, "count": len(measured.records), "measured": entries}
        varied = [(experiment.cue.name, experiment.pairs) for experiment in experiments if experiment.pairs]
        answers_file = {"analyses/edits_properties.csv": paired.answers_table(varied, context.classes)}
        presence = {
            (entry["name"], entry["class"]): experiment.cue.values
            for entry, experiment in zip(entries, experiments, strict=True)
            if experiment.cue.values is not None
        }
        return Outcome(record, galleries=galleries, files=answers_file, presence=presence)

    def findings(self, results: Results) -> list[Finding]:
        listed = []
        for entry in results[self.name]["measured"]:
            if entry["verdict"]:
                listed.append(_tested(entry))
            elif entry["offered"] and entry["where"] != "on_object" and _may_be_used(entry):
                listed.append(_untested(entry))
        return listed

    def reach(self, results: Results) -> str:
        record = results[self.name]
        unmoved = sum(not entry["effect"] for entry in record["measured"])
        return (
            f"It measured {len(record['measured'])} properties on {record['count']:,} images. It did not move "
            f"{unmoved}, which go with neither a class nor the scores, or cannot be moved. {super().reach(results)}"
        ).strip()

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        entries: list[Entry] = record["measured"]
        shortcuts = [entry for entry in entries if entry["verdict"] == "shortcut"]
        linked = [entry for entry in entries if entry["offered"] and entry["where"] != "on_object"]
        unused = [entry["name"] for entry in linked if entry["verdict"] != "shortcut"]
        sentences = []
        if shortcuts:
            sentences.append(_tested(shortcuts[0]).sentence)
        if len(shortcuts) > 1:
            sentences.append(f"It also relies on: {first_few([entry['name'] for entry in shortcuts[1:]])}.")
        if unused:
            sentences.append(
                f"These are correlated with a class, and the model is not shown to rely on them: {first_few(unused)}."
            )
        header = ["property", "goes with a class", "the model relies on it", "points lost", "by class"]
        table = Table(self.title, header, [_row(entry) for entry in entries], notes=[METHOD.format(**record)])
        return [Section(self.title, sentences, self.pictures, [table], headline=True)]


def _order(experiment: Experiment) -> tuple[bool, bool, float]:
    """Puts the shortcuts first, then the other cues that were moved, each kind by its strength."""
    link = experiment.cue.link
    return experiment.verdict != "shortcut", experiment.verdict is None, -link.strength if link else 0.0


def _entry(experiment: Experiment, classes: Sequence[str]) -> Entry:
    cue = experiment.cue
    pairs = experiment.pairs
    entry: Entry = {
        "name": cue.name,
        "class": classes[pairs.answers.favoured_class() if pairs else 0],
        "verdict": experiment.verdict,
        "where": cue.where,
        "goes_with": cue.high,
        "offered": False,
        "followed": False,
        "auroc": None,
        "correlation": None,
        "strength": 0.0,
        "effect": None,
    }
    if link := cue.link:
        entry["class"] = classes[link.label]
        entry["goes_with"] = cue.high if link.is_high else cue.low
        entry["offered"] = link.with_class
        entry["followed"] = link.with_scores
        entry["auroc"] = link.auroc if link.is_high else 1 - link.auroc
        entry["correlation"] = link.correlation if link.is_high else -link.correlation
        entry["strength"] = link.strength
    if pairs:
        entry["effect"] = _clearest_effect(cue, pairs, classes, experiment.verdict)
        by_class = pairs.answers.by_class().items()
        entry["classes"] = {classes[label]: paired.gap_record(part.gap(), "low", "high") for label, part in by_class}
    return entry


def _clearest_effect(cue: Cue, pairs: EditedPairs, classes: Sequence[str], verdict: Verdict | None) -> dict[str, Any]:
    """The clearest of many small classes is mere chance, so without a shortcut they count together."""
    are_pooled = pairs.answers.has_many_classes and verdict != "shortcut"
    effects = []
    for answers, start, end in ((pairs.answers, cue.low, cue.high), (pairs.answers.swap_sides(), cue.high, cue.low)):
        by_class = [(classes[label], of_class) for label, of_class in answers.by_class().items()]
        for name, part in [(None, answers)] if are_pooled else by_class:
            effects.append(
                {"class": name, "from": start, "to": end, **paired.gap_record(part.gap(), "control", "moved")}
            )
    return max(effects, key=lambda effect: effect["interval"][0])


def _may_be_used(entry: Entry) -> bool:
    """Where the classes overlap in a property, a model that used it would show that in its scores."""
    return entry["followed"] or (entry["auroc"] or 0) >= WITHOUT_OVERLAP


def _association(entry: Entry) -> Association | None:
    return None if entry["auroc"] is None else Association(entry["offered"], entry["auroc"], entry["strength"])


def _tested(entry: Entry) -> Finding:
    verdict = entry["verdict"]
    effect = entry["effect"]
    assert verdict and effect
    subject = f"class {effect['class']}" if effect["class"] else "all classes"
    sentence = (
        f"{OPENINGS[verdict].format(entry['name'])}: it gets {effect['control']:.1%} of {subject} right "
        f"when the images are shown {effect['from']}, and {effect['moved']:.1%} when the same images are shown "
        f"{effect['to']}. The gap is {points_in_a_sentence(effect['gap'], effect['interval'])}."
    )
    accuracies = {effect["from"]: effect["control"], effect["to"]: effect["moved"]}
    class_gaps = [abs(gap["gap"]) for gap in entry["classes"].values()]
    return Finding(
        entry["name"],
        verdict,
        sentence,
        class_name=entry["class"],
        where=entry["where"],
        effect=effect["gap"],
        interval=effect["interval"],
        mean_effect=sum(class_gaps) / len(class_gaps),
        association=_association(entry),
        bars={f"Right on {effect['class'] or 'all classes'}": findings.bars(accuracies)},
        examples=entry.get("picture", ""),
        definition=Definition("property", entry["name"]),
    )


def _untested(entry: Entry) -> Finding:
    return Finding(
        entry["name"],
        "inconclusive",
        f"Class {entry['class']} is usually {entry['goes_with']}, and no intervention can test that.",
        class_name=entry["class"],
        where=entry["where"],
        evidence="groups",
        association=_association(entry),
        definition=Definition("property", entry["name"]),
    )


def _row(entry: Entry) -> list[str]:
    link = "not measured"
    if entry["auroc"] is not None:
        link = f"{entry['class']} is {entry['goes_with']}" if entry["offered"] else "not clearly"
        link += f" (AUROC {entry['auroc']:.0%})"
    effect = entry["effect"]
    figures = ["", ""]
    if effect:
        figures = [points_in_a_cell(effect["gap"], effect["interval"]), effect["class"] or "all"]
    relies = "it is the object's own" if effect and not entry["verdict"] else RELIES[entry["verdict"]]
    return [entry["name"], link, relies, *figures]
