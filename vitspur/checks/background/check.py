"""The background gap is the accuracy that objects lose on another class's background."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vitspur.annotators.objects import Masked
from vitspur.checks import edits, estimates, findings, paired
from vitspur.checks.background.edits import blanked
from vitspur.checks.background.swaps import BY_CLASS, BY_SCORE, ORDERINGS, Ordering, Swaps, swap_backgrounds
from vitspur.checks.base import EditingCheck, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.definitions import BACKGROUND
from vitspur.checks.findings import Finding
from vitspur.data import masks
from vitspur.data.formats import images as image_files
from vitspur.display.gallery import SIDE, Gallery, Tile, spotlight, thumbnail
from vitspur.display.sections import Section
from vitspur.display.tables import Table, abridged, in_points, percent, points_in_a_cell, points_in_a_sentence
from vitspur.errors import first_few
from vitspur.stats import gaps
from vitspur.stats.scored import margins
from vitspur.stats.verdicts import WORDS

CUE = "background"
MASKS_SHOWN = 6
MOST_ROWS = 40
METHOD = (
    "Each object is pasted on the background of another image of its class, and on that of an image of another class. "
    "Both images have the same pasting artefacts. Where the classes have the same backgrounds that gap is nothing "
    "even for a model that uses them, so the two are also ordered by the model's score for each background alone. "
    f"A shortcut is a gap that clearly exceeds {100 * gaps.FLOOR:.0f} points."
)

Figures = Mapping[str, Any]  # of one ordering: as `paired.gap_record` gives them, and the same under `classes`


class Background(EditingCheck):
    name = "background"
    title = "Swapped backgrounds"
    question = "Does the answer change when the same object is pasted on another background?"
    pictures = ("swaps", "masks")
    most_tests = len(ORDERINGS)
    can_clear = True
    stand_in = "concepts"

    def run(self, context: Context) -> Outcome:
        context.once(estimates.summaries_of_the_examined)  # First, as the masks would not keep their tokens.
        swaps = context.once(swap_backgrounds)
        if isinstance(swaps, Outcome):
            return swaps
        sample, _ = context.sample(context.sample_size)
        masked = swaps.masked
        record = {
            "verdict": swaps.verdict,
            **_figures(swaps, BY_CLASS),
            BY_SCORE.key: _figures(swaps, BY_SCORE),
            "decided": swaps.decisive.key,
            "followed_up": [context.classes[label] for label in swaps.followed_up],
            "split": sample.name,
            "masks": {
                "sample": max(len(sample.records), masked.rows[-1] + 1),  # with the follow-up
                "given": masked.num_given,
                "model_labelled": len(masked.rows) - masked.num_given,
            },
        }
        title = "The same object on two backgrounds, with the model's answers"
        roles = f"on {BY_CLASS.control_words}", f"on {BY_CLASS.other_words}"
        galleries = {
            "swaps": paired.flipped_gallery(context, title, swaps.pairs, swaps.ordered(swaps.decisive), roles),
            "masks": _mask_gallery(masked),
        }
        answers = {"analyses/edits_background.csv": paired.answers_table([(CUE, swaps.pairs)], context.classes)}
        clearest = _clearest_class(_stored_figures(record, swaps.decisive))
        scores = margins(swaps.backgrounds.logits)[:, context.classes.index(clearest)]
        presence = {(CUE, clearest): estimates.for_the_examined(context, masked.images, scores)}
        return Outcome(record, galleries=galleries, files={**answers, **_mask_files(masked)}, presence=presence)

    def findings(self, results: Results) -> list[Finding]:
        record = results[self.name]
        (ordering,) = (ordering for ordering in ORDERINGS if ordering.key == record["decided"])
        figures = _stored_figures(record, ordering)
        accuracies = {
            f"on {ordering.control_words}": figures[ordering.control_key],
            f"on {ordering.other_words}": figures[ordering.other_key],
        }
        finding = Finding(
            CUE,
            record["verdict"],
            _sentence(record["verdict"], figures, ordering),
            class_name=_clearest_class(figures),
            where="off_object",
            effect=figures["gap"],
            interval=figures["interval"],
            mean_effect=figures["gap"],
            bars={"Right, when pasted": findings.bars(accuracies)},
            examples="swaps",
            definition=BACKGROUND,
        )
        return [finding]

    def sections(self, results: Results) -> list[Section]:
        record = results[self.name]
        counts = record["masks"]
        note = (
            f"Of a sample of {counts['sample']:,} {record['split']} images, {counts['given']:,} have a mask of yours "
            f"and {counts['model_labelled']:,} a model-labelled one. To correct those, copy analyses/masks elsewhere, "
            "edit them, and give the folder as data.masks."
        )
        if record["followed_up"]:
            note += f" These classes got further images after a first round: {first_few(record['followed_up'], 10)}."
        section = Section(
            f"{self.title}: {WORDS[record['verdict']].lower()}",
            [finding.sentence for finding in self.findings(results)],
            self.pictures,
            tables=[_table(_stored_figures(record, ordering), ordering) for ordering in ORDERINGS],
            notes=[METHOD, note],
            headline=True,
        )
        return [section]


def _figures(swaps: Swaps, ordering: Ordering) -> Figures:
    def gap(pairs: gaps.Paired) -> dict[str, Any]:
        return paired.gap_record(pairs.gap(), ordering.control_key, ordering.other_key)

    pairs = swaps.ordered(ordering)
    by_class = {pairs.control.classes[label]: gap(of_class) for label, of_class in pairs.by_class().items()}
    return {**gap(pairs), "classes": by_class}


def _stored_figures(record: Results, ordering: Ordering) -> Figures:
    return record if ordering == BY_CLASS else record[ordering.key]


def _clearest_class(figures: Figures) -> str:
    return str(max(figures["classes"], key=lambda name: figures["classes"][name]["interval"][0]))


def _sentence(verdict: str, figures: Figures, ordering: Ordering) -> str:
    measured = (
        f"it gets {figures[ordering.control_key]:.1%} of {figures['count']:,} objects right when each is pasted on "
        f"{ordering.control_words}, and {figures[ordering.other_key]:.1%} on {ordering.other_words}. "
        f"The gap is {points_in_a_sentence(figures['gap'], figures['interval'])}."
    )
    if verdict == "shortcut":
        name = _clearest_class(figures)
        clearest = f"It is clearest for {name}, at {in_points(figures['classes'][name]['gap'])}."
        return f"The model relies on the background as a shortcut: {measured} {clearest}"
    if verdict == "none_found":
        return f"The model does not rely much on the background: {measured}"
    return f"The sample cannot tell whether the model relies on the background: {measured}"


def _table(figures: Figures, ordering: Ordering) -> Table:
    keys = (ordering.control_key, ordering.other_key)

    def row(name: str, gap: Figures) -> list[str]:
        accuracies = [percent(gap[key]) for key in keys]
        return [name, f"{gap['count']:,}", *accuracies, points_in_a_cell(gap["gap"], gap["interval"])]

    header = ["class", "images", *(key.replace("_", " ") for key in keys), "gap, in points"]
    rows = [row(name, gap) for name, gap in figures["classes"].items()]
    largest_first = [-gap["gap"] for gap in figures["classes"].values()]
    return abridged(Table(ordering.title, header, rows, [row("all", figures)]), MOST_ROWS, largest_first, "worst")


def _mask_gallery(masked: Masked) -> Gallery:
    read = edits.reader(masked.images)
    tiles = []
    for row, mask in enumerate(masked.masks[:MASKS_SHOWN]):
        image = read(row)
        lit = spotlight(thumbnail(np.asarray(image)), masks.covered(mask, (SIDE, SIDE)))
        background = thumbnail(np.asarray(blanked(image, mask)))
        tiles.append(
            Tile([lit, background], ["object", "background"], [masked.images.records[row].id], has_answers=False)
        )
    return Gallery("The first masks of the sample", tiles)


def _mask_files(masked: Masked) -> dict[str, bytes]:
    read = edits.reader(masked.images)
    pngs = {}
    for row, (record, mask) in enumerate(zip(masked.images.records, masked.masks, strict=True)):
        pixels = masks.covered(mask, read(row).size).astype(np.uint8) * 255
        pngs[f"analyses/masks/{masks.file_name(record.id)}"] = image_files.encode_png(pixels)
    return pngs
