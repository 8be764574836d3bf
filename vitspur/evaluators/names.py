"""Words name what goes with each class. A word alone never proves a shortcut: only swapping the place can."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur.analysis import gaps, naming, screening
from vitspur.data.formats.tables import LABELLED_BY, as_text, line
from vitspur.evaluators.base import Findings, Results
from vitspur.evaluators.intervening import Intervening
from vitspur.interventions.background import Swaps
from vitspur.interventions.investigation import Investigation
from vitspur.interventions.subject import TRIED, labels_of
from vitspur.interventions.words import Answers
from vitspur.predictors.base import Predictor
from vitspur.report.gallery import Gallery, Tile, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import Table, abridged, percent
from vitspur.workdir.arrays import ArrayFolder

PICTURED, VIEWS, MOST_ROWS = 4, 4, 40
LEAST_TO_QUOTE = 5  # images on each side
METHOD = (
    "The names are model-labelled: SigLIP scores {count:,} {split} images against {words:,} words for places, media, "
    "overlays and conditions, and places with the object blanked out if it has a mask. "
    "The object still leaks into the scores, so a name has a verdict only where swapped backgrounds test it. "
    "analyses/words.csv has each image's words: correct it, and give its columns as attributes. eval.words adds words "
    "of your own."
)


class Names(Intervening):
    name, title, pictures = "names", "Names", ("names",)
    _work: Investigation | None = None

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        self._work = work = self.investigation(predictor)
        if not (answers := work.answers):
            return self.without_result(work)
        found = [(_entry(one, word, work), one, word) for one in answers for word in one.of_classes()]
        # Any model leans some way on a background alone, which matters only if it does so with the object there.
        found = [
            one for one in found if one[0]["offered"] or not one[1].of_backgrounds or one[0]["verdict"] == "shortcut"
        ]
        found.sort(key=lambda one: -one[0]["strength"])
        # The user's words answer every question, and count once.
        found = sorted(
            {(one[0]["name"], one[0]["class"]): one for one in found[::-1]}.values(),
            key=lambda one: (one[0]["verdict"] != "shortcut", -one[0]["strength"]),
        )
        result = {
            "split": work.subject.images.name,
            "count": len(work.subject.sample.records),
            "words": len({word for one in answers for word in one.words}),
            "found": [entry for entry, _, _ in found],
            "own_words": _own_words(answers[-1], work),
        }
        tiles = [_tile(one, word, entry["class"]) for entry, one, word in found[:PICTURED]]
        galleries = {"names": Gallery("The images that suit each name best", tiles)}
        return Findings({self.name: result}, galleries=galleries, files={"analyses/words.csv": _table(answers, work)})

    def of_slice(self, label: int, inside: dict[str, bool]) -> list[str]:
        """Returns the words that go with the images of a class that are `inside`, by id, the strongest first."""
        found = []
        for one in (self._work and self._work.answers) or []:
            rows = [
                row for row, record in enumerate(one.images.records) if record.label == label and record.id in inside
            ]
            sides = np.array([inside[one.images.records[row].id] for row in rows], int)
            if len(set(sides)) == 2:
                unscored = np.zeros((len(rows), 2))
                words = naming.words(one.logits[rows], len(one.words), sides, unscored, None, one.least_lead)
                found += [(word.strength, one.words[word.index]) for word in words if word.label == 1]
        return list(dict.fromkeys(name for _, name in sorted(found, reverse=True)))

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        result = results[cls.name]
        rows: list[Sequence[str]] = [
            [
                one["name"],
                one["class"],
                f"{one['auroc']:.0%}",
                *(f"{percent(one[side]['accuracy'])} of {one[side]['count']:,}" for side in ("with", "without")),
                one["verdict"].replace("_", " ") if one["tested"] else "not tested",
            ]
            for one in result["found"]
        ]
        header = ["name", "class", "AUROC", "accuracy with it", "without", "verdict"]
        tables = [abridged(Table(cls.title, header, rows, []), MOST_ROWS, which="strongest")] if rows else []
        own: list[Sequence[str]] = [[one["name"], one["class"], f"{one['auroc']:.0%}"] for one in result["own_words"]]
        tables += [Table("Your own words", ["word", "highest in", "AUROC"], own, [])] if own else []
        said = " ".join([*map(sentence, result["found"][:2]), "These names are model-labelled."]) * bool(rows)
        notes = [*["No word goes clearly with a class."] * (not rows), METHOD.format(**result)]
        return [Section(f"{cls.title} (model-labelled)", said, cls.pictures, tables, notes, headline=bool(rows))]


def sentence(one: Results) -> str:
    name, before, after = f"“{one['name']}”", one["with"], one["without"]
    opening = (
        f"Class {one['class']} goes with {name}" if one["offered"] else f"The model takes {name} for {one['class']}"
    )
    if min(before["count"], after["count"]) < LEAST_TO_QUOTE:
        return f"{opening}, and too few of its images differ to show what that costs."
    moves = "falls" if after["accuracy"] < before["accuracy"] else "goes"
    change = f"it {moves} from {before['accuracy']:.0%} to {after['accuracy']:.0%}"
    if round(before["accuracy"], 2) == round(after["accuracy"], 2):
        change = f"it stays at {after['accuracy']:.0%}"
    if one["tested"]:
        return f"{opening}; on “{one['instead']}” {change}."
    return f"{opening}; on the {after['count']:,} images without, {change}, which no intervention has tested."


def _entry(answers: Answers, word: naming.Word, work: Investigation) -> dict[str, Any]:
    has_it, own = naming.sides(answers.logits @ word.contrast)[0], labels_of(answers.images) == word.label
    right = answers.model_logits.argmax(axis=1) == word.label
    verdict, marks = "inconclusive", (right[own & has_it], right[own & ~has_it])
    if answers.of_backgrounds and work.swaps:
        verdict, marks = _by_swapping(work.swaps, has_it, word.label)
    return {
        "name": answers.words[word.index],
        "class": work.subject.classes[word.label],
        "verdict": verdict,
        "question": answers.question,
        LABELLED_BY: "model",
        "tested": answers.of_backgrounds,
        "offered": word.offered,
        "auroc": word.auroc,
        "strength": word.strength,
        "instead": answers.word(word.opposite),
        **{
            side: {"count": len(one), "accuracy": float(one.mean()) if len(one) else None}
            for side, one in zip(("with", "without"), marks, strict=True)
        },
    }


def _by_swapping(swaps: Swaps, has_it: np.ndarray, label: int) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the verdict from the objects that were pasted both on the place and off it, and the class's answers."""
    on_it, own = has_it[swaps.donors], swaps.versions.pairs.labels == label
    differ = on_it[0] != on_it[1]
    pairs = swaps.towards(on_it == own)[differ]
    verdict = swaps.verdict
    if verdict == "shortcut":  # A word can narrow the background's verdict, but never give one.
        verdict = gaps.against_a_control(pairs, TRIED) if len(pairs) else "inconclusive"
    return verdict, (pairs.control.right[own[differ]], pairs.still_right[own[differ]])


def _own_words(answers: Answers, work: Investigation) -> list[dict[str, Any]]:
    """Returns how well each of the user's words tells a class, on whole images, whether or not that is clear."""
    if not (words := work.annotators.words.own_words):
        return []
    scores = answers.logits[:, [answers.words.index(word) for word in words]] - answers.logits.mean(axis=1)[:, None]
    aurocs = screening.links(scores, labels_of(answers.images), answers.model_logits, None, naming.LEAST_LINKS).auroc
    return [
        {"name": word, "class": work.subject.classes[row.argmax()], "auroc": float(row.max())}
        for word, row in zip(words, aurocs, strict=True)
    ]


def _tile(answers: Answers, word: naming.Word, class_name: str) -> Tile:
    best, examples = np.argsort(-answers.logits @ word.contrast)[:VIEWS].tolist(), answers.images.examples()
    caption = f"“{answers.words[word.index]}”, which goes with {class_name}"
    pictures = [thumbnail(examples[row]["image"]) for row in best]
    return Tile(pictures, [""] * len(best), [answers.images.records[row].id for row in best], caption)


def _table(answers: Sequence[Answers], work: Investigation) -> str:
    best = [
        {
            record.id: one.word(index)
            for record, index in zip(one.images.records, one.logits.argmax(axis=1), strict=True)
        }
        for one in answers
    ]
    rows = [
        [*map(as_text, (one.id, work.subject.classes[one.label], *(words.get(one.id, "") for words in best))), "model"]
        for one in work.subject.sample.records
    ]
    return "".join(map(line, [["path", "label", *(one.question for one in answers), LABELLED_BY], *rows]))
