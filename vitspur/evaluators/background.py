"""The background gap is the accuracy that objects lose on another class's background (Xiao et al. 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur.analysis import finding, gaps
from vitspur.analysis.gaps import Paired
from vitspur.annotators.objects import Masked
from vitspur.data.edits import edited, swapping
from vitspur.data.formats import images as image_files
from vitspur.data.probes import masks
from vitspur.evaluators.base import Findings, Results
from vitspur.evaluators.intervening import Intervening
from vitspur.predictors.base import Predictor
from vitspur.report import flips
from vitspur.report.gallery import SIDE, Gallery, Tile, spotlight, thumbnail
from vitspur.report.sections import Section
from vitspur.report.tables import Table, abridged, percent
from vitspur.report.verdicts import WORDS
from vitspur.workdir.arrays import ArrayFolder

MASKS_SHOWN, MOST_ROWS = 6, 40
SIDES = {"by_class": ("same_class", "other_class"), "by_leaning": ("favoured", "disfavoured")}
METHOD = (
    "Each object is pasted on the background of another image of its class, and on that of an image of another class. "
    "Both are pasted, so the gap is not the seams'. Where the classes have the same backgrounds that gap is nothing "
    "even for a model that uses them, so the two are also ordered by what the model makes of each background alone. "
    f"A shortcut is a gap that clearly exceeds {100 * gaps.FLOOR:.0f} points."
)


class Background(Intervening):
    name, title, pictures = "background", "Swapped backgrounds", ("swaps", "masks")

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        work = self.investigation(predictor)
        swaps, masked = work.swaps, work.masked
        if not swaps or not masked:
            return self.without_result(work)
        orders = {"by_class": swaps.versions.pairs, "by_leaning": swaps.by_leaning}
        figures = {key: _figures(pairs, SIDES[key]) for key, pairs in orders.items()}
        decisive = "by_leaning" if swaps.verdicts[0] != swaps.verdict == "shortcut" else "by_class"
        result = {
            "verdict": swaps.verdict,
            **figures["by_class"],
            "by_leaning": figures["by_leaning"],
            "decided": decisive,
            "split": work.subject.images.name,
            "masks": {
                "sample": len(work.subject.sample.records),
                "given": masked.given,
                "model_labelled": len(masked.rows) - masked.given,
            },
        }
        title = "The same object on two backgrounds, with the model's answers"
        galleries = {
            "swaps": flips.gallery(title, swaps.versions.images, swaps.versions.logits, orders[decisive]),
            "masks": _masks(masked),
        }
        return Findings({self.name: result}, galleries=galleries, files=_mask_files(masked))

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        result, tables = results[cls.name], []
        for key, title in (("by_class", "By the background's class"), ("by_leaning", "By the model's own leaning")):
            one = result if key == "by_class" else result[key]
            rows = [_row(name, figures, SIDES[key]) for name, figures in one["classes"].items()]
            header = ["class", "images", *(side.replace("_", " ") for side in SIDES[key]), "gap, in points"]
            table = Table(title, header, rows, [_row("all", one, SIDES[key])])
            tables.append(abridged(table, MOST_ROWS, [-figures["gap"] for figures in one["classes"].values()], "worst"))
        counts = result["masks"]
        note = (
            f"Of a sample of {counts['sample']:,} {result['split']} images, {counts['given']:,} have a mask of yours "
            f"and {counts['model_labelled']:,} a model-labelled one. To correct those, copy analyses/masks elsewhere, "
            "edit them, and give the folder as data.masks."
        )
        title = f"{cls.title}: {WORDS[result['verdict']].lower()}"
        return [Section(title, sentence(result), cls.pictures, tables, [METHOD, note], headline=True)]


def decisive(result: Results) -> tuple[Results, dict[str, float]]:
    """Returns the figures that decided the verdict, and the two accuracies among them, by their words."""
    if result["decided"] == "by_class":
        return result, {"its own class's background": result["same_class"], "another class's": result["other_class"]}
    one = result["by_leaning"]
    return one, {"the background that suits the model": one["favoured"], "the other one": one["disfavoured"]}


def sentence(result: Results) -> str:
    one, shares = decisive(result)
    (first, better), (second, worse) = shares.items()
    figures = (
        f"it gets {better:.1%} of {one['count']:,} objects right when each is pasted on {first}, and {worse:.1%} on "
        f"{second}. The gap is {finding.points({'size': one['gap'], **one})}."
    )
    if result["verdict"] == "shortcut":
        name, worst = max(one["classes"].items(), key=lambda item: item[1]["interval"][0])
        most = f" It is clearest for {name}, at {finding.rounded(worst['gap'])}."
        return f"The model leans on the background as a shortcut: {figures}{most}"
    if result["verdict"] == "none_found":
        return f"The model does not lean much on the background: {figures}"
    return f"The sample cannot tell whether the model leans on the background: {figures}"


def _figures(pairs: Paired, sides: tuple[str, str]) -> dict[str, Any]:
    classes = {pairs.control.classes[label]: part.figures(*sides) for label, part in pairs.by_class().items()}
    return {**pairs.figures(*sides), "classes": classes}


def _row(name: str, one: Results, sides: tuple[str, str]) -> Sequence[str]:
    gap = finding.with_interval(one["gap"], one["interval"])
    return [name, f"{one['count']:,}", *(percent(one[side]) for side in sides), gap]


def _masks(masked: Masked) -> Gallery:
    cutouts, tiles = masked.cutouts, []
    read = edited.reader(cutouts.images)
    for row, mask in enumerate(cutouts.masks[:MASKS_SHOWN]):
        lit = spotlight(thumbnail(np.asarray(read(row))), swapping.covered(mask, (SIDE, SIDE)))
        blank = thumbnail(np.asarray(swapping.blanked(read(row), mask)))
        tiles.append(Tile([lit, blank], ["object", "background"], [cutouts.images.records[row].id]))
    return Gallery("The first masks of the sample", tiles)


def _mask_files(masked: Masked) -> dict[str, str | bytes]:
    cutouts, found = masked.cutouts, dict[str, str | bytes]()
    read = edited.reader(cutouts.images)
    for row, (record, mask) in enumerate(zip(cutouts.images.records, cutouts.masks, strict=True)):
        pixels = swapping.covered(mask, read(row).size).astype(np.uint8) * 255
        found[f"analyses/masks/{masks.file_name(record.id)}"] = image_files.encode_png(pixels)
    return found
