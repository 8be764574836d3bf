"""The report's section on repairs sets each refitted head beside the trained one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.repair.refitting import RELABELLED
from vitspur.report.sections import Section
from vitspur.report.tables import Table, accuracy_table, percent

REFIT_NOTE = (
    "On validation, a head that is fitted or tuned there is scored by cross-validation. The test split has no say in "
    "any fit or choice."
)


def sections(results: Mapping[str, Any]) -> list[Section]:
    return [dataclasses.replace(_refit(results), headline=True)] if results.get("refit") else []


def attribute_needed(splits: Sequence[str]) -> str:
    return ", ".join(splits) or "none"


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
