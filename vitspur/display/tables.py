"""The terminal and the report page show the same tables, which are held as text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.data.records import SPLITS, Source

MAX_ROWS = 500  # of a table of groups on the page


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    summary: Sequence[Sequence[str]] = ()  # rows below a line
    notes: Sequence[str] = ()


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def in_points(share: float) -> str:
    """Returns a share in percentage points, with a decimal where it would else pass for nothing."""
    decimals = 1 if abs(share) < 0.02 else 0
    return f"{100 * share:z.{decimals}f}"


def points_in_a_cell(share: float, interval: Sequence[float]) -> str:
    low, high = interval
    return f"{in_points(share)} ({in_points(low)} to {in_points(high)})"


def points_in_a_sentence(share: float, interval: Sequence[float]) -> str:
    low, high = interval
    return f"{in_points(share)} points (95% interval: {in_points(low)} to {in_points(high)})"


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
    """Returns the accuracy by group. Of more than `limit` groups, it lists the worst that have images."""

    def row(label: str, group: Mapping[str, Any]) -> Sequence[str]:
        counts = f"{group['correct']:,}", f"{group['count']:,}"
        return [label, *counts, percent(group["accuracy"]), span(group["interval"])]

    groups = result["groups"]
    worst = result["worst_group_name"]
    correct = sum(group["correct"] for group in groups.values())
    weighted = result["train_weighted_average"]
    summary = [
        row(f"worst group: {worst}", groups[worst]),
        ["average", f"{correct:,}", f"{result['count']:,}", percent(result["average"]), ""],
    ]
    if weighted is not None:
        summary.append(["train-weighted average", "", "", percent(weighted), ""])
    summary.append(["group mean", "", "", percent(result["group_mean"]), ""])
    header = ["group", "correct", "count", "accuracy", "95% interval"]
    if limit is not None and len(groups) > limit:
        groups = {name: group for name, group in groups.items() if group["count"]}
    table = Table(title, header, [row(name, group) for name, group in groups.items()], summary)
    return abridged(table, limit, [group["accuracy"] for group in groups.values()], "worst")


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(percent, interval)) if interval else "n/a"
