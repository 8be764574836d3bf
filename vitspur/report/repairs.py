"""A run's slices and refitted heads, each as a sentence and a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.errors import first_few
from vitspur.report.sections import Section
from vitspur.report.tables import Table, accuracy_table, percent

SLICE_PICTURES = tuple(f"slice_{number}" for number in range(1, 5))
MAX_SLICES = 20
RELABELLED = "_relabelled"  # ends the name of a head that had `refit.groups`
SLICE_METHOD = (
    "A slice is the part of a class that lies where its failures do, among the model's features. Slices are found on "
    "validation and ranked by the margin gap there, with each image placed by a slice that was found without it. "
    "Accuracies are on {split}; a gap is clear by Fisher's test at 5% over all the slices. Every model has harder "
    "images, so a slice is a shortcut only if its pictures share something that should not decide the class. "
    "slices.csv has each class's first slice, model-labelled. If it is a shortcut, correct the table and give it as "
    "refit.groups; a refit on a slice that is merely hard can cost accuracy."
)
REFIT_NOTE = (
    "On validation, a head that is fitted or tuned there is scored by cross-validation. The test split has no say in "
    "any fit or choice."
)


def sections(results: Mapping[str, Any]) -> list[Section]:
    return [make(results) for name, make in (("slices", _slices), ("refit", _refit)) if results.get(name)]


def attribute_needed(splits: Sequence[str]) -> str:
    return ", ".join(splits) or "none"


def _slices(results: Mapping[str, Any]) -> Section:
    split, found = results["slices"]["judged_on"], results["slices"]["found"]
    rows: list[Sequence[str]] = [
        [
            f"{number}: {one['class']}",
            f"{one['margin_gap']:.2f}",
            percent(one["share_of_training"]),
            *(f"{percent(side['accuracy'])} of {side['count']:,}" for side in one[split].values()),
            "clear" if one["clearly_worse"] else "not clear",
        ]
        for number, one in enumerate(found[:MAX_SLICES], start=1)
    ]
    notes = [SLICE_METHOD.format(split=split)]
    if found[MAX_SLICES:]:
        notes.append(f"results.json has all {len(found):,} slices.")
    if few := results["slices"]["not_searched"]:
        notes.append(f"Not searched, for too few validation images: {first_few(few)}.")
    finding = "No slice of any class is clearly worse than the rest of it."
    for number, one in reversed(list(enumerate(found, start=1))):
        if one["clearly_worse"]:
            finding = (
                f"The model gets {one[split]['slice']['accuracy']:.1%} of slice {number} right, and "
                f"{one[split]['rest']['accuracy']:.1%} of the other {split} images of class {one['class']}. "
                f"The slice was {one['share_of_training']:.1%} of that class in training. "
                "Look at its pictures for what they share."
            )
    header = ["slice", "margin gap", "share of training", "in the slice", "in the rest", "the gap is"]
    return Section("Slices", finding, SLICE_PICTURES, [Table("Slices", header, rows, [], notes)])


def _refit(results: Mapping[str, Any]) -> Section:
    chosen, heads = results["refitted_head"], results["refit"]
    split = next((name for name in ("test", "train") if name in results["splits"]), "test")

    def row(name: str, needs: Sequence[str], val: Mapping[str, Any], scored: Mapping[str, Any]) -> Sequence[str]:
        shares = val.get("worst_group"), scored.get("worst_group"), scored.get("average")
        return [name, attribute_needed(needs), *map(percent, shares)]

    trained = [results["splits"].get(name, {}) for name in ("val", split)]
    rows = [row("trained head", results["training"]["attribute_from"], *trained)]
    rows += [
        row(name + " (chosen)" * (name == chosen), one["attribute_from"], one["cross_validated"], one.get(split, {}))
        for name, one in heads.items()
    ]
    header = ["head", "attribute from", "val worst group", f"{split} worst group", f"{split} average"]
    notes = [REFIT_NOTE, *([f"{chosen}: {heads[chosen]['method']}"] if chosen else [])]
    if any(name.endswith(RELABELLED) for name in heads):
        notes.append("Only the relabelled heads' validation figures go by refit.groups, and compare with each other.")
    tables = [Table("Refitted heads", header, rows, [], notes)]
    if not chosen:
        return Section("Repair", "No refitted head is chosen: an export gets the trained one.", tables=tables)
    if not (trained[1] and (after := heads[chosen].get(split))):
        return Section("Repair", f"An export gets the refitted head, {chosen}.", tables=tables)
    finding = (
        f"With the head refitted by {chosen}, the worst group on {split} goes from {trained[1]['worst_group']:.1%} to "
        f"{after['worst_group']:.1%}, and the average from {trained[1]['average']:.1%} to {after['average']:.1%}."
    )
    return Section("Repair", finding, tables=[*tables, accuracy_table(f"Accuracy on {split}, with {chosen}", after)])
