"""The images propose their own cues. Each is proved by moving it, beside a control that is pasted in the same way."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from vitspur.annotators.fetching import UnavailableError
from vitspur.checks import findings, paired
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.concepts import crops
from vitspur.checks.concepts.candidates import propose
from vitspur.checks.concepts.experiments import SHARES, TESTED, Experiment, run_experiments
from vitspur.checks.context import Context
from vitspur.checks.definitions import MOST_KNOWN, Definition
from vitspur.checks.findings import Association, Finding, Where
from vitspur.display.gallery import Gallery, Tile
from vitspur.display.sections import Section
from vitspur.display.tables import Table, points_in_a_cell, points_in_a_sentence
from vitspur.errors import first_few
from vitspur.stats import grafts, verdicts
from vitspur.stats.performance import beats_chance
from vitspur.stats.scored import Scored, units_of
from vitspur.stats.verdicts import Verdict

LISTED = 3  # classes in a sentence
LEAST_TO_CLEAR = 100  # examined images, if none of their patterns could be moved
PICTURES = tuple(f"pattern_{number}" for number in range(1, TESTED + MOST_KNOWN + 1))
METHOD = (
    "The patches of {proposing:,} {proposed_by} images fell into {concepts:,} patterns. The most promising were pasted "
    "into {split} images of other classes that lack them, and erased from images of their own class. The control has "
    "the same region from an image without the pattern. A shortcut clearly moves the score, and either changes the "
    "answers too or takes the score a fifth of the way between the classes. The names are model-labelled: "
    "the pictures are the evidence."
)
OPENINGS: dict[Verdict, str] = {
    "shortcut": "The model relies on {} as a shortcut",
    "suspect": "The model relies on {}, which may or may not belong to the class",
    "none_found": "The model does not rely much on {}",
    "inconclusive": "The sample cannot tell whether the model relies on {}",
}

Figures = dict[str, Any]  # as `paired.gap_record` gives them
Entry = TypedDict(
    "Entry",
    {
        "name": str,
        "is_named": bool,
        "class": str,
        "goes_with": list[str],  # every class that it is usual in, the first being `class`
        "verdict": Verdict,
        "where": Where,
        "offered": bool,  # whether it is correlated with the class
        "auroc": float,
        "correlation": float,
        "strength": float,
        "added": Figures | None,
        "erased": Figures | None,
        "together": Figures,
        "score": dict[str, Any],  # its move, as a share of the distance between the classes
        "classes": dict[str, Figures],  # the accuracy of each class without it and with it
        "picture": str,
        "definition": dict[str, Any],
    },
)


class Concepts(EditingCheck):
    name = "concepts"
    title = "Recurring patterns"
    question = "Does it change when something that recurs in the images, such as a ruler, is pasted in or erased?"
    pictures = ("patterns", *PICTURES)
    most_tests = SHARES
    can_clear = True

    def run(self, context: Context) -> Outcome:
        try:
            halves, num_concepts, _ = context.once(propose)
        except UnavailableError as error:
            return Outcome.failed(str(error))
        experiments = sorted(context.once(run_experiments), key=_order)
        entries: list[Entry] = []
        moved = []
        tiles = []
        galleries = {}
        presence = {}
        for picture, experiment in zip(PICTURES, experiments, strict=False):
            candidate = experiment.candidate
            examples = crops.examples(candidate, halves)
            if candidate.known:
                name = candidate.known.name
                definition = candidate.known.definition
            else:
                word = crops.name(context, examples, may_be_a_place=experiment.verdict != "none_found")
                definition = candidate.definition(context, word)
                if _is_part_of_another(definition, entries, context):
                    continue
                taken = [*(entry["name"] for entry in entries), *(cue.name for cue in context.known_cues)]
                name = findings.unused_name(word or crops.UNNAMED, taken)
            entry = _entry(experiment, name, definition, picture, context.classes)
            entries.append(entry)
            moved.append((name, experiment.pairs))
            tiles.append(examples.tile(f"{name}: {verdicts.WORDS[entry['verdict']].lower()}", context))
            presence[name, entry["class"]] = candidate.presence(halves.examined)
            if experiment.verdict != "none_found" or candidate.known:
                galleries[picture] = _pairs_gallery(context, experiment, _quoted(entry))
        galleries["patterns"] = Gallery("Each pattern that was moved, outlined where it is clearest", tiles)

        examined = halves.examined
        labels = examined.images.labels
        scored = Scored(
            context.classes, labels, examined.logits.argmax(axis=1), units=units_of(examined.images.records)
        )
        record = {
            **halves.describe(),
            "concepts": num_concepts,
            "can_clear": beats_chance(scored) and (bool(entries) or len(examined) >= LEAST_TO_CLEAR),
            "moved": entries,
        }
        answers = {"analyses/edits_concepts.csv": paired.answers_table(moved, context.classes)}
        return Outcome(record, galleries=galleries, files=answers, presence=presence)

    def findings(self, results: Results) -> list[Finding]:
        record = results[self.name]
        return [*map(_finding, record["moved"]), _overall(record)]

    def reach(self, results: Results) -> str:
        record = results[self.name]
        counts = f"It moved {len(record['moved'])} of {record['concepts']:,} patterns, and says nothing of the others."
        return f"{counts} {super().reach(results)}".strip()

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        entries: list[Entry] = record["moved"]
        proven = [entry for entry in entries if entry["verdict"] in verdicts.FLAGGED]
        sentences = [_finding(entry).sentence for entry in proven[:1]]
        if len(proven) > 1:
            sentences.append(f"The model also relies on: {first_few([entry['name'] for entry in proven[1:]])}.")
        header = ["pattern", "goes with", "added: points lost", "erased: points lost", "score moved", "verdict"]
        tables = [Table(self.title, header, [_row(entry) for entry in entries])] if entries else []
        return [Section(self.title, sentences, self.pictures, tables, [METHOD.format(**record)], headline=True)]


def _order(experiment: Experiment) -> tuple[int, float]:
    return verdicts.rank(experiment.verdict), -experiment.grafted.move()[0]


def _is_part_of_another(pattern: Definition, stronger: Sequence[Entry], context: Context) -> bool:
    """Goes by its word and its class. The other is a stronger pattern, or one that the review expects."""
    expected = [cue.definition for cue in context.known_cues if cue.decision == "expected"]
    others = [*(Definition.of(entry["definition"]) for entry in stronger), *expected]
    return bool(pattern.key) and (pattern.key, pattern.goes_with) in {(other.key, other.goes_with) for other in others}


def _entry(experiment: Experiment, name: str, definition: Definition, picture: str, classes: Sequence[str]) -> Entry:
    candidate = experiment.candidate
    grafted = experiment.grafted
    added = grafted.gap(added=True)
    erased = grafted.gap(added=False)
    move, *interval = np.clip(grafted.move(), -10, 10).tolist()
    others = [classes[label] for label in np.flatnonzero(candidate.favoured).tolist() if label != candidate.label]
    by_class = experiment.pairs.answers.by_class()
    return {
        "name": name,
        "is_named": not name.startswith(crops.UNNAMED),
        "class": classes[candidate.label],
        "goes_with": [classes[candidate.label], *others],
        "verdict": experiment.verdict,
        "where": candidate.where,
        "offered": candidate.association.is_clear,
        "auroc": candidate.association.auroc,
        "correlation": candidate.correlation,
        "strength": candidate.association.strength,
        "added": paired.gap_record(added, "control", "moved") if added else None,
        "erased": paired.gap_record(erased, "control", "moved") if erased else None,
        "together": paired.gap_record(grafted.answers.gap(), "control", "moved"),
        "score": {"move": move, "interval": interval},
        "classes": {
            classes[label]: paired.gap_record(part.gap(), "without", "with") for label, part in by_class.items()
        },
        "picture": picture,
        "definition": definition.record(),
    }


def _quoted(entry: Entry) -> str:
    return findings.in_a_sentence(entry["name"], entry["is_named"])


def _either(classes: Sequence[str]) -> str:
    if len(classes) > LISTED:
        return f"{classes[0]} or one of {len(classes) - 1} other classes"
    return " or ".join(classes)


def _finding(entry: Entry) -> Finding:
    """Quotes the clearer way of moving it, or both together if neither showed anything."""
    favoured = _either(entry["goes_with"])
    sides = [figures for figures in (entry["added"], entry["erased"]) if figures]
    clearest = max(sides, key=lambda figures: figures["interval"][0])
    if entry["verdict"] == "none_found":
        clearest = entry["together"]
        measure = "Right about the class"
        shares = {"in the control": clearest["control"], "with it moved": clearest["moved"]}
        template = "it tells {favoured} from the rest in {0:.1%} of {count:,} images {1}, and in {2:.1%} {3}"
    elif clearest is entry["added"]:
        measure = f"Other classes called {favoured}"
        shares = {"with a control patch": 1 - clearest["control"], "with it pasted in": 1 - clearest["moved"]}
        template = "it answers {favoured} for {0:.1%} of {count:,} images of other classes {1}, and for {2:.1%} {3}"
    else:
        measure = f"Right on {favoured}"
        shares = {"with it pasted in": clearest["control"], "with a control patch instead": clearest["moved"]}
        template = "it recognises {0:.1%} of {count:,} images of {favoured} {1}, and {2:.1%} {3}"
    (first, before), (second, after) = shares.items()
    measured = template.format(before, first, after, second, favoured=favoured, count=clearest["count"])
    sentence = (
        f"{OPENINGS[entry['verdict']].format(_quoted(entry))}: {measured}. The gap is "
        f"{points_in_a_sentence(clearest['gap'], clearest['interval'])}, and the score moves "
        f"{entry['score']['move']:z.0%} of the way between the classes."
    )
    return Finding(
        entry["name"],
        entry["verdict"],
        sentence,
        class_name=entry["class"],
        where=entry["where"],
        effect=clearest["gap"],
        interval=clearest["interval"],
        mean_effect=entry["together"]["gap"],
        association=Association(entry["offered"], entry["auroc"], entry["strength"]),
        is_model_labelled=True,
        bars={measure: [findings.Bar(first, before, False), findings.Bar(second, after, True)]},
        examples=entry["picture"],
        definition=Definition.of(entry["definition"]),
    )


def _overall(record: Results) -> Finding:
    """Speaks for the search as a whole, which clears a model only if that has learnt its task."""
    if record["can_clear"]:
        sentence = (
            f"Of {record['concepts']:,} patterns that recur in the images, the {len(record['moved'])} most promising "
            "were moved, and none changes the model's answers much."
        )
        if not record["moved"]:
            sentence = f"None of the {record['concepts']:,} patterns that recur in the images lies apart, to be moved."
        return Finding("recurring patterns", "none_found", sentence, mean_effect=1.0, is_a_cue=False)
    sentence = "The model cannot be cleared: it is not clearly better than guessing, or the images are too few."
    return Finding("recurring patterns", "inconclusive", sentence, is_a_cue=False)


def _row(entry: Entry) -> list[str]:
    gaps = [
        f"{points_in_a_cell(figures['gap'], figures['interval'])} of {figures['count']:,}" if figures else ""
        for figures in (entry["added"], entry["erased"])
    ]
    verdict = entry["verdict"].replace("_", " ")
    return [entry["name"], first_few(entry["goes_with"], 3), *gaps, f"{entry['score']['move']:z.0%}", verdict]


def _pairs_gallery(context: Context, experiment: Experiment, name: str) -> Gallery:
    """Shows the pairs whose answer flips, and then those whose score moves most.

    The largest flips are often the work of an odd control, so those whose control changed least come first.
    """
    grafted = experiment.grafted
    flips = grafted.answers.control.right & ~grafted.answers.right_when_edited
    unedited, control = (grafts.score(logits, grafted.favoured) for logits in (experiment.unedited, grafted.without))
    order = np.lexsort((np.where(flips, np.abs(control - unedited), -grafted.moves), ~flips))

    def tile(row: int) -> Tile:
        shown = paired.tile(context, experiment.pairs, row, ("with a control patch", f"with {name}"))
        return dataclasses.replace(shown, regions=[None, experiment.regions[row]])

    return Gallery(
        f"The same image with a control patch, and with {name} (outlined)",
        [tile(row) for row in order[: paired.SHOWN].tolist()],
        ordinary=[tile(row) for row in paired.ordinary_rows(experiment.pairs)],
    )
