"""A cue on the object cannot be moved. It shows as a group on which the model fails, and a person must judge it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.annotators.words import without_article
from vitspur.checks import findings
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.concepts import crops
from vitspur.checks.concepts.candidates import propose
from vitspur.checks.concepts.experiments import run_experiments
from vitspur.checks.concepts.halves import Described, Halves
from vitspur.checks.context import Context
from vitspur.checks.definitions import MOST_KNOWN, Definition
from vitspur.checks.findings import Finding, Where
from vitspur.checks.names.scoring import score_words
from vitspur.checks.suspects import groups, traits
from vitspur.checks.suspects.groups import SAME_TRAIT, Group
from vitspur.checks.suspects.traits import Trait
from vitspur.display.gallery import Gallery, Tile, answer, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, in_points, percent, points_in_a_cell, points_in_a_sentence
from vitspur.stats.shift import LARGE, LEVEL
from vitspur.stats.verdicts import FLAGGED, Verdict

EXPLAINED = 0.6  # a correlation
PICTURES = tuple(f"suspect_{number}" for number in range(1, 2 * groups.TRIED + MOST_KNOWN + 1))
METHOD = (
    "Words, and patterns that lie on the object, divide each class in two. The {proposing:,} {proposed_by} images "
    "picked the groups, and {proving:,} {split} images tested them. A suspect clearly loses 20 points or more, "
    "where the other classes do not. The groups are model-labelled, people's traits too: they are a model's guess from "
    "how an image looks. Only a person can say whether such a cue belongs to the class."
)

Entry = TypedDict(
    "Entry",
    {
        "name": str,
        "is_named": bool,
        "of_people": bool,
        "class": str,  # that fails with it
        "taken_for": str,
        "verdict": Verdict | None,  # None if it does not clearly fail
        "where": Where,
        "labelled_by": str,
        "with": dict[str, Any],
        "without": dict[str, Any],
        "gap": float,
        "interval": list[float],
        "picture": str,
        "definition": dict[str, Any],
    },
)


class Suspects(EditingCheck):
    name = "suspects"
    title = "Groups that it fails on"
    question = "Does it fail on one kind of image within a class, such as blond men?"
    pictures = PICTURES
    most_tests = 2

    def run(self, context: Context) -> Outcome:
        try:
            halves, _, candidates = context.once(propose)
        except UnavailableError as error:
            return Outcome.failed(str(error))
        questions = context.once(score_words)
        if isinstance(questions, Outcome):
            return questions
        kinds = traits.of_words(context, questions, halves.examined), traits.of_concepts(candidates)
        tried = _groups_to_try(context, kinds, halves)
        of_words = of_concepts = LEVEL * self.most_tests / context.num_tests / max(len(tried), 1)
        if not set(halves.proposing.images.ids).isdisjoint(halves.proving.images.ids):
            # A repair's search: images that picked a group test it too, so all that they could have picked count.
            # It gives no verdict, so it shares its level with no other check.
            of_words, of_concepts = (LEVEL / 2 / max(len(kind) * len(context.classes), 1) for kind in kinds)

        entries: list[Entry] = []
        settled: list[Group] = []  # Another trait that divides the images alike adds nothing to these.
        galleries = {}
        presence = {}
        for picture, group in zip(PICTURES, _in_order(tried, halves.proving, of_words), strict=False):
            known = group.trait.known
            likenesses = (abs(groups.likeness(group, other, halves.proposing)) for other in settled)
            if not known and any(likeness >= SAME_TRAIT for likeness in likenesses):
                continue
            verdict = group.verdict(halves.proving, of_words if group.trait.word else of_concepts)
            if verdict or (known and known.decision == "expected"):
                settled.append(group)
            if known and not verdict:
                verdict = "none_found" if group.loss(halves.proving, LEVEL / 2).high < LARGE else "inconclusive"
            entry = _entry(context, group, halves.proving, _name(context, group, entries), verdict, picture)
            entries.append(entry)
            if verdict:
                galleries[picture] = _gallery(context, group, halves, entry)
                presence[entry["name"], entry["taken_for"]] = group.trait.presence(halves.examined)
        return Outcome({**halves.describe(), "tried": entries}, galleries=galleries, presence=presence)

    def findings(self, results: Results) -> list[Finding]:
        return [_finding(entry, entry["verdict"]) for entry in results[self.name]["tried"] if entry["verdict"]]

    def reach(self, results: Results) -> str:
        tried = results[self.name]["tried"]
        limits = [entry["interval"][1] for entry in tried if entry["verdict"] not in FLAGGED]
        sentence = (
            f"It tested {len(tried)} groups of {groups.LEAST_IMAGES} or more images, and cannot see a smaller one."
        )
        if limits:
            sentence += f" Those that are not flagged lose {in_points(max(limits))} points at most (95% interval)."
        return sentence

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        sentences = [finding.sentence for finding in self.findings(results) if finding.verdict != "none_found"][:1]
        header = ["trait (model-labelled)", "class", "right without", "with", "gap, in points", "verdict"]
        tables = [Table(self.title, header, [_row(entry) for entry in record["tried"]])] if record["tried"] else []
        return [Section(self.title, sentences, self.pictures, tables, [METHOD.format(**record)], headline=True)]


def _groups_to_try(context: Context, kinds: Sequence[Sequence[Trait]], halves: Halves) -> list[Group]:
    """Returns the known groups, and the most promising others."""
    proven = _proven(context, halves.proposing)
    tried = groups.of_known([trait for kind in kinds for trait in kind], halves, context.classes)
    for kind in kinds:
        unexplained = [trait for trait in kind if not (trait.known or _follows(trait, proven, halves.proposing))]
        tried += groups.most_promising(unexplained, halves)
    return tried


def _in_order(tried: Sequence[Group], proving: Described, level: float) -> list[Group]:
    """Puts known cues and then words first, so that a pattern which is the same group gives way to its name."""

    def order(group: Group) -> tuple[bool, bool, float]:
        return not group.trait.known, not group.trait.word, -float(group.loss(proving, level).low)

    return sorted(tried, key=order)


def _name(context: Context, group: Group, entries: Sequence[Entry]) -> str:
    if group.trait.known:
        return group.trait.known.name
    taken = [*(entry["name"] for entry in entries), *(cue.name for cue in context.known_cues)]
    return findings.unused_name(without_article(group.trait.word) or f"{crops.UNNAMED} on the object", taken)


def _proven(context: Context, described: Described) -> list[np.ndarray]:
    """Returns the presence of each concept that an edit has shown to be a shortcut."""
    experiments = context.once(run_experiments) if "concepts" in context.settings.interventions else []
    return [experiment.candidate.presence(described) for experiment in experiments if experiment.verdict == "shortcut"]


def _follows(trait: Trait, proven: Sequence[np.ndarray], described: Described) -> bool:
    """Tells a trait that is only another name for a shortcut, as "outdoor" may be for grass."""
    return any(abs(np.corrcoef(trait.presence(described), presence)[0, 1]) >= EXPLAINED for presence in proven)


def _entry(
    context: Context, group: Group, proving: Described, name: str, verdict: Verdict | None, picture: str
) -> Entry:
    classes = context.classes
    concept = group.trait.concept
    definition = concept.definition(context) if concept else Definition("word", without_article(group.trait.word))
    predicted = proving.logits.argmax(axis=1)
    without, with_it = (predicted[side] for side in group.sides(proving))
    mistakes = np.bincount(with_it, minlength=len(classes))
    mistakes[group.label] = -1
    loss = group.loss(proving, LEVEL / 2)
    return {
        "name": name,
        "is_named": not name.startswith(crops.UNNAMED),
        "of_people": group.trait.is_of_people,
        "class": classes[group.label],
        "taken_for": classes[int(mistakes.argmax())],
        "verdict": verdict,
        "where": group.trait.where,
        "labelled_by": "model",
        "with": {"count": len(with_it), "accuracy": float(np.mean(with_it == group.label))},
        "without": {"count": len(without), "accuracy": float(np.mean(without == group.label))},
        "gap": float(loss.value),
        "interval": np.clip([loss.low, loss.high], -1, 1).tolist(),
        "picture": picture,
        "definition": dataclasses.replace(definition, fails=classes[group.label]).record(),
    }


def _quoted(entry: Entry) -> str:
    return findings.in_a_sentence(entry["name"], entry["is_named"])


def _finding(entry: Entry, verdict: Verdict) -> Finding:
    trait = _quoted(entry)
    with_it = entry["with"]
    without = entry["without"]
    opening = f"The model fails on class {entry['class']} with {trait}, which it takes for {entry['taken_for']}"
    if verdict == "harder":
        opening = f"Images with {trait} are harder, in class {entry['class']} and in the others"
    elif verdict == "none_found":
        opening = f"The model does not fail on class {entry['class']} with {trait}"
    elif verdict == "inconclusive":
        opening = f"The sample cannot tell whether the model fails on class {entry['class']} with {trait}"
    guess = ": a model's guess at a person's trait" if entry["of_people"] else ""
    sentence = (
        f"{opening}: it gets {with_it['accuracy']:.1%} of {with_it['count']:,} such images right, and "
        f"{without['accuracy']:.1%} of the other {without['count']:,}. The gap is "
        f"{points_in_a_sentence(entry['gap'], entry['interval'])}. The group is model-labelled{guess}."
    )
    return Finding(
        entry["name"],
        verdict,
        sentence,
        class_name=entry["taken_for"],
        where=entry["where"],
        evidence="groups",
        effect=entry["gap"],
        interval=entry["interval"],
        mean_effect=entry["gap"],
        is_model_labelled=True,
        bars={
            f"Right on {entry['class']}": findings.bars(
                {"without it": without["accuracy"], "with it": with_it["accuracy"]}
            )
        },
        examples=entry["picture"],
        definition=Definition.of(entry["definition"]),
    )


def _row(entry: Entry) -> list[str]:
    accuracies = [f"{percent(side['accuracy'])} of {side['count']:,}" for side in (entry["without"], entry["with"])]
    gap = points_in_a_cell(entry["gap"], entry["interval"])
    return [entry["name"], entry["class"], *accuracies, gap, (entry["verdict"] or "not shown").replace("_", " ")]


def _gallery(context: Context, group: Group, halves: Halves, entry: Entry) -> Gallery:
    """Shows the images of the class that have most of the trait, and those that have least, right or wrong."""
    proving = halves.proving
    examples = proving.images.examples()

    def tile(rows: np.ndarray, caption: str) -> Tile:
        shown = rows[: crops.VIEWS].tolist()
        pictures = [thumbnail(examples[row]["image"]) for row in shown]
        labels = [answer(proving.logits[row], context.classes) for row in shown]
        return Tile(pictures, labels, [proving.images.records[row].id for row in shown], caption)

    rows = np.flatnonzero(proving.images.labels == group.label)
    most_first = rows[np.argsort(-group.trait.presence(proving)[rows])]
    with_it = f"with {_quoted(entry)}"
    tiles = [tile(most_first, with_it), tile(most_first[::-1], "without")]
    if group.trait.concept:
        tiles.insert(0, crops.examples(group.trait.concept, halves).tile(entry["name"], context))
    lacking, having = map(np.flatnonzero, group.sides(proving))
    ordinary = [tile(having, with_it), tile(lacking, "without")]
    return Gallery(f"Class {entry['class']}, {with_it} and without", tiles, ordinary=ordinary)
