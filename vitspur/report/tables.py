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


def group_table(source: Source, limit: int | None = None) -> Table:
    """Returns the images by group and split. Of more than `limit` groups, it lists the smallest in training."""
    counts = {split: source.group_counts(split).ravel().tolist() for split in SPLITS}
    title = f"Images by class/{source.attribute_name}" if source.has_attribute else "Images by class"
    table = counts_table(title, source.group_names, counts)
    return abridged(table, limit, counts["train"], "smallest")


def abridged(table: Table, limit: int | None, ranks: Sequence[float] = (), which: str = "first") -> Table:
    """Returns the table, or if it has over `limit` rows, half as many: those of the lowest `ranks`."""
    if limit is None or len(table.rows) <= limit:
        return table
    kept = sorted(range(len(table.rows)), key=ranks.__getitem__ if ranks else None)[: limit // 2]
    title = f"{table.title}: the {which} {len(kept):,} of {len(table.rows):,}"
    return dataclasses.replace(table, title=title, rows=[table.rows[row] for row in kept])


def counts_table(title: str, names: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Table:
    """Returns the table of `counts`, which has each split's examples by group."""
    total = sum(counts["train"])
    rows: list[Sequence[str]] = [
        [
            name,
            *(f"{split[index]:,}" for split in counts.values()),
            percent(counts["train"][index] / total if total else None),
        ]
        for index, name in enumerate(names)
    ]
    totals = ["total", *(f"{sum(split):,}" for split in counts.values()), ""]
    return Table(title, ["group", *counts, "share of train"], rows, [totals])


def accuracy_tables(results: Mapping[str, Any], limit: int | None = None) -> list[Table]:
    when = f", at step {results['step']:,} ({results['selection']})" if "step" in results else ""
    return [accuracy_table(f"Accuracy on {split}{when}", result, limit) for split, result in results["splits"].items()]


def accuracy_table(title: str, result: Mapping[str, Any], limit: int | None = None) -> Table:
    """Returns the accuracy by group. Of more than `limit` groups, it lists the worst."""

    def row(label: str, group: Mapping[str, Any]) -> Sequence[str]:
        counts = f"{group['correct']:,}", f"{group['count']:,}"
        return [label, *counts, percent(group["accuracy"]), span(group["interval"])]

    groups, worst = result["groups"], result["worst_group_name"]
    correct = sum(group["correct"] for group in groups.values())
    weighted = result["train_weighted_average"]
    summary = [
        row(f"worst group: {worst}", groups[worst]),
        ["average", f"{correct:,}", f"{result['count']:,}", percent(result["average"]), ""],
        *[["train-weighted average", "", "", percent(weighted), ""]] * (weighted is not None),
        ["group mean", "", "", percent(result["group_mean"]), ""],
    ]
    header = ["group", "correct", "count", "accuracy", "95% interval"]
    table = Table(title, header, [row(name, group) for name, group in groups.items()], summary)
    return abridged(table, limit, [group["accuracy"] if group["count"] else 2 for group in groups.values()], "worst")


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(percent, interval)) if interval else "n/a"
