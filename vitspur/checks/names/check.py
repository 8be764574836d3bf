"""Words name what goes with each class. A word alone never proves a shortcut: only swapping the place can."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from vitspur.annotators.words import MEDIUM, VOCABULARY, is_a_class, without_article
from vitspur.checks import estimates
from vitspur.checks.background.check import CUE, Background
from vitspur.checks.background.swaps import Swaps
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.definitions import BACKGROUND, Definition
from vitspur.checks.findings import Association, Finding
from vitspur.checks.names import linking
from vitspur.checks.names.linking import Word
from vitspur.checks.names.scoring import WordScores, score_words
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.display.gallery import Gallery, Tile, answer, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, abridged, percent
from vitspur.stats import screening
from vitspur.stats.gaps import Paired
from vitspur.stats.verdicts import Verdict

PICTURED = 4  # names
VIEWS = 4  # of each
QUOTED = 2  # names
MOST_ROWS = 40
LEAST_EXCEPTIONS = 10  # images of a class that lack its word, with which the search for groups can test it
LEAST_SUPPORT = 0.6  # the share of a class that a word describes, less that of the other classes
LEAST_TO_QUOTE = 5  # images on each side
METHOD = (
    "The names are model-labelled: SigLIP scores {count:,} {split} images against {words:,} words for places, media, "
    "overlays, conditions and people, and places with the object blanked out if the background is a shortcut. "
    "The object still leaks into the scores, so a name has a verdict only where swapped backgrounds test it. "
    "analyses/words.csv has each image's words: correct it, and give its columns as attributes. eval.words adds words "
    "of your own."
)


class Accuracy(TypedDict):
    count: int
    accuracy: float | None


Entry = TypedDict(
    "Entry",
    {
        "name": str,
        "class": str,
        "verdict": Verdict,
        "question": str,
        "labelled_by": str,
        "tested": bool,
        "in_doubt": bool,  # whether it leaves the model uncleared, though no edit has tested it
        "offered": bool,  # whether it is correlated with the class, and not only with the model's scores
        "auroc": float,
        "strength": float,
        "instead": str,
        "images": NotRequired[int],  # of its class that `words.csv` gives the name. Format version 1 lacks it.
        "with": Accuracy,
        "without": Accuracy,
        "effect": dict[str, Any] | None,
    },
)


class Name(NamedTuple):
    entry: Entry
    scores: WordScores
    word: Word


class Names(EditingCheck):
    name = "names"
    title = "Names"
    question = "Which words, such as a place or a style, describe one class more than the others?"
    pictures = ("names",)
    rests_on = Background.name

    def run(self, context: Context) -> Outcome:
        questions = context.once(score_words)
        if isinstance(questions, Outcome):
            return questions
        sample, _ = context.sample(context.num_named)
        names = _names(questions, context.classes)
        record = {
            "split": sample.name,
            "count": len(sample.records),
            "words": len({word for scores in questions for word in scores.words}),
            "found": [name.entry for name in names],
            "own_words": _own_words(context, questions[-1]),
        }
        counted = [name for name in names if _counts(name.entry)]
        gallery = Gallery(
            "The images that suit each name best", [_tile(name, context.classes) for name in counted[:PICTURED]]
        )
        table = _words_table(questions, sample, context.classes)
        presence = {(name.entry["name"], name.entry["class"]): _presence(context, name) for name in counted}
        return Outcome(record, galleries={"names": gallery}, files={"analyses/words.csv": table}, presence=presence)

    def of_slice(self, context: Context, label: int, inside: Mapping[str, bool]) -> list[str]:
        """Returns the words that go with the images of a class that are `inside`, by id, the strongest first."""
        if not self.will_run(context):
            return []
        questions = context.once(score_words)
        if isinstance(questions, Outcome):
            return []
        words = [
            (word.strength, scores.word(word.index)) for scores in questions for word in scores.of_slice(label, inside)
        ]
        return list(dict.fromkeys(name for _, name in sorted(words, reverse=True)))

    def findings(self, results: Results) -> list[Finding]:
        return [_finding(entry) for entry in results[self.name]["found"] if _counts(entry)]

    def reach(self, results: Results) -> str:
        record = results[self.name]
        return f"It tried {record['words']:,} words on {record['count']:,} images, and cannot name anything else."

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        sentences = [_sentence(entry) for entry in record["found"] if _counts(entry)][:QUOTED]
        shown = []
        notes = [METHOD.format(**record)]
        if sentences:
            sentences.append("These names are model-labelled.")
        if record["found"]:
            header = ["name", "class", "AUROC", "images of the class with it", "accuracy with it", "without", "verdict"]
            table = Table(self.title, header, [_row(entry) for entry in record["found"]])
            shown.append(abridged(table, MOST_ROWS, which="strongest"))
        else:
            notes.insert(0, "No word goes clearly with a class.")
        if record["own_words"]:
            rows = [[word["name"], word["class"], f"{word['auroc']:.0%}"] for word in record["own_words"]]
            shown.append(Table("Your own words", ["word", "highest in", "AUROC"], rows))
        return [Section(f"{self.title} (model-labelled)", sentences, self.pictures, shown, notes, headline=True)]


def _names(questions: Sequence[WordScores], classes: Sequence[str]) -> list[Name]:
    """Returns the shortcuts first, and then the rest, each by strength."""
    names = [Name(_entry(scores, word, classes), scores, word) for scores in questions for word in scores.of_classes()]
    # Any model has some score for a background alone, which matters only if it counts with the object there too.
    names = [name for name in names if not name.entry["tested"] or _is_shortcut(name)]
    # The user's words answer every question, and count once: where they are strongest.
    weakest_first = sorted(names, key=lambda name: -name.word.strength)[::-1]
    distinct = {(name.entry["name"], name.entry["class"]): name for name in weakest_first}
    return sorted(distinct.values(), key=lambda name: (not _is_shortcut(name), -name.word.strength))


def _is_shortcut(name: Name) -> bool:
    return name.entry["verdict"] == "shortcut"


def _entry(scores: WordScores, word: Word, classes: Sequence[str]) -> Entry:
    has_word, _ = screening.two_sides(scores.logits @ word.contrast)
    in_class = scores.images.labels == word.label
    is_named_so = scores.best_words() == word.index
    verdict: Verdict = "inconclusive"
    effect = None
    if scores.swaps:
        pairs = _on_and_off(scores.swaps, has_word, word.label)
        verdict = _narrowed_verdict(pairs)
        of_class = pairs[pairs.labels == word.label]
        right_with = of_class.control.right
        right_without = of_class.right_when_edited
        if len(of_class):
            gap = of_class.gap()
            effect = {"gap": gap.size, "interval": gap.interval}
    else:
        right = scores.model_logits.argmax(axis=1) == word.label
        right_with = right[in_class & is_named_so]
        right_without = right[in_class & ~is_named_so]
    exceptions = int((in_class & ~has_word).sum())
    return {
        "name": scores.word(word.index),
        "class": classes[word.label],
        "verdict": verdict,
        "question": scores.question,
        "labelled_by": "model",
        "tested": scores.swaps is not None,
        "in_doubt": scores.swaps is None and _leaves_doubt(scores, word, classes[word.label], exceptions),
        "offered": word.with_class,
        "auroc": word.auroc,
        "strength": word.strength,
        "instead": scores.word(word.opposite),
        "images": int((in_class & is_named_so).sum()),
        "with": _accuracy(right_with),
        "without": _accuracy(right_without),
        "effect": effect,
    }


def _leaves_doubt(scores: WordScores, word: Word, class_name: str, exceptions: int) -> bool:
    """Tells a word that plainly describes most of one class alone, which neither an edit nor a group can test."""
    # The edits cover places, overlays and most of how a picture was taken.
    is_beyond_edits = scores.question == MEDIUM or VOCABULARY[scores.question].get("people")
    if not is_beyond_edits or exceptions >= LEAST_EXCEPTIONS:
        return False
    if is_a_class(scores.word(word.index), [class_name]):
        return False
    synonyms = np.flatnonzero(word.contrast[: len(scores.words)] > 0).tolist()
    suits = np.any([scores.suits(index) for index in synonyms], axis=0)
    in_class = scores.images.labels == word.label
    return word.with_class and bool(suits[in_class].mean() - suits[~in_class].mean() >= LEAST_SUPPORT)


def _counts(entry: Entry) -> bool:
    return entry["tested"] or entry["in_doubt"]


def _presence(context: Context, name: Name) -> np.ndarray:
    scores = name.scores
    originals = scores.swaps.masked.images.subset(range(len(scores.logits))) if scores.swaps else scores.images
    return estimates.for_the_examined(context, originals, scores.logits @ name.word.contrast)


def _on_and_off(swaps: Swaps, has_word: np.ndarray, label: int) -> Paired:
    """Returns the objects that were pasted both on the place and off it, each first where it should do better."""
    are_named = (swaps.donors < len(has_word)).all(axis=0)
    on_the_place = has_word[np.where(are_named, swaps.donors, 0)]
    in_class = swaps.pairs.answers.labels == label
    return swaps.higher_first(on_the_place == in_class)[on_the_place[0] != on_the_place[1]]


def _narrowed_verdict(pairs: Paired) -> Verdict:
    """The background is proven already, so a word can only narrow that verdict, and needs no correction."""
    return "shortcut" if len(pairs) and pairs.gap().interval[0] > 0 else "inconclusive"


def _accuracy(right: np.ndarray) -> Accuracy:
    return Accuracy(count=len(right), accuracy=float(right.mean()) if len(right) else None)


def _own_words(context: Context, scores: WordScores) -> list[dict[str, Any]]:
    """Returns how well each of the user's words separates a class, on whole images, whether or not that is clear."""
    words = context.annotators.words.own_words
    if not words:
        return []
    columns = [scores.words.index(word) for word in words]
    above_the_mean = scores.logits[:, columns] - scores.logits.mean(axis=1, keepdims=True)
    links = screening.links(above_the_mean, scores.images.labels, scores.model_logits, None, linking.THRESHOLDS)
    return [
        {"name": word, "class": context.classes[by_class.argmax()], "auroc": float(by_class.max())}
        for word, by_class in zip(words, links.auroc, strict=True)
    ]


def _finding(entry: Entry) -> Finding:
    effect = entry["effect"] or {}
    return Finding(
        entry["name"],
        entry["verdict"],
        _sentence(entry),
        class_name=entry["class"],
        where=VOCABULARY[entry["question"]]["where"],
        evidence="edit" if entry["tested"] else "groups",
        effect=effect.get("gap"),
        interval=effect.get("interval"),
        association=Association(entry["offered"], entry["auroc"], entry["strength"]),
        is_model_labelled=True,
        describes=CUE if entry["tested"] else "",
        examples="names",
        definition=BACKGROUND if entry["tested"] else Definition("word", without_article(entry["name"])),
    )


def _sentence(entry: Entry) -> str:
    if entry["offered"]:
        opening = f"Class {entry['class']} goes with “{entry['name']}”"
    else:
        opening = f"The model takes “{entry['name']}” for {entry['class']}"
    if min(entry["with"]["count"], entry["without"]["count"]) < LEAST_TO_QUOTE:
        return f"{opening}, and too few of its images differ to show what that costs."
    before = entry["with"]["accuracy"] or 0.0
    after = entry["without"]["accuracy"] or 0.0
    if round(before, 2) == round(after, 2):
        change = f"it stays at {after:.0%}"
    else:
        change = f"it {'falls' if after < before else 'goes'} from {before:.0%} to {after:.0%}"
    if entry["tested"]:
        return f"{opening}; on “{entry['instead']}” {change}."
    return (
        f"{opening}; on the {entry['without']['count']:,} images without, {change}, which no intervention has tested."
    )


def _row(entry: Entry) -> list[str]:
    counted = " pasted" if entry["tested"] else ""
    sides = entry["with"], entry["without"]
    accuracies = [f"{percent(side['accuracy'])} of {side['count']:,}{counted}" for side in sides]
    verdict = entry["verdict"].replace("_", " ") if entry["tested"] else "not tested"
    return [entry["name"], entry["class"], f"{entry['auroc']:.0%}", str(entry.get("images", "")), *accuracies, verdict]


def _tile(name: Name, classes: tuple[str, ...]) -> Tile:
    images = name.scores.images
    best = np.argsort(-name.scores.logits @ name.word.contrast)[:VIEWS].tolist()
    pictures = [thumbnail(images.examples()[row]["image"]) for row in best]
    caption = f"“{name.entry['name']}”, which goes with {name.entry['class']}"
    labels = [answer(name.scores.model_logits[row], classes) for row in best]
    return Tile(pictures, labels, [images.records[row].id for row in best], caption)


def _words_table(questions: Sequence[WordScores], sample: ImageSet, classes: Sequence[str]) -> str:
    """Lists each image's best word for every question."""
    best_words = []
    for scores in questions:
        winners = zip(scores.images.records, scores.best_words(), strict=True)
        best_words.append({record.id: scores.word(index) for record, index in winners})
    rows = [
        [record.id, classes[record.label], *(words.get(record.id, "") for words in best_words), "model"]
        for record in sample.records
    ]
    return tables.render(["path", "label", *(scores.question for scores in questions), tables.LABELLED_BY], rows)
