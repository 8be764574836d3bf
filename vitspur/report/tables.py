"""The terminal and the report page show the same tables, which are held as text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.data.records import SPLITS, Source


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]]
    summary: list[Sequence[str]]
    notes: Sequence[str] = ()


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def group_table(source: Source) -> Table:
    counts = {split: source.group_counts(split).ravel().tolist() for split in SPLITS}
    title = f"Images by class/{source.attribute_name}" if source.has_attribute else "Images by class"
    return counts_table(title, source.group_names, counts)


def counts_table(title: str, names: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Table:
    """Returns the table of `counts`, which has each split's examples by group."""
    total = sum(counts["train"])
    rows: list[Sequence[str]] = [
        [name, *(f"{split[index]:,}" for split in counts.values()), percent(counts["train"][index] / total)]
        for index, name in enumerate(names)
    ]
    totals = ["total", *(f"{sum(split):,}" for split in counts.values()), ""]
    return Table(title, ["group", *counts, "share of train"], rows, [totals])


def accuracy_tables(results: Mapping[str, Any]) -> list[Table]:
    return [
        accuracy_table(f"Accuracy on {split}, at step {results['step']:,} ({results['selection']})", result)
        for split, result in results["splits"].items()
    ]


def accuracy_table(title: str, result: Mapping[str, Any]) -> Table:
    def row(label: str, group: Mapping[str, Any]) -> Sequence[str]:
        interval = " to ".join(map(percent, group["interval"])) if group["interval"] else "n/a"
        return [label, f"{group['correct']:,}", f"{group['count']:,}", percent(group["accuracy"]), interval]

    groups, worst = result["groups"], result["worst_group_name"]
    correct = sum(group["correct"] for group in groups.values())
    summary = [
        row(f"worst group: {worst}", groups[worst]),
        ["average", f"{correct:,}", f"{result['count']:,}", percent(result["average"]), ""],
        ["train-weighted average", "", "", percent(result["train_weighted_average"]), ""],
        ["group mean", "", "", percent(result["group_mean"]), ""],
    ]
    header = ["group", "correct", "count", "accuracy", "95% interval"]
    return Table(title, header, [row(name, group) for name, group in groups.items()], summary)
