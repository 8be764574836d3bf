"""`vitspur compare` sets two audits or runs on the same images side by side."""

import json
from collections.abc import Sequence
from pathlib import Path

from vitspur.audits import comparison
from vitspur.commands.terminal import Terminal
from vitspur.display.tables import Table, percent
from vitspur.errors import first_few


def run(first: Path, second: Path, as_json: bool, terminal: Terminal) -> None:
    found = comparison.compare(first, second)
    if as_json:
        terminal.say(json.dumps(found, indent=2))
        return
    figures = {"accuracy": found["average"], "balanced accuracy": found["balanced_accuracy"]}
    figures |= {f"worst group by {name}": one for name, one in found["worst_group"].items()}
    rows: list[Sequence[str]] = [
        [
            name,
            percent(one["first"]),
            percent(one["second"]),
            f"{100 * one['difference']:+.1f}",
            " to ".join(f"{100 * end:+.1f}" for end in one["interval"]),
            _better(one["interval"]),
        ]
        for name, one in figures.items()
    ]
    counted = f" in {found['units']:,} units" if found["units"] else ""
    notes = [f"The intervals are paired, over {found['count']:,} images{counted}. Each holds for its own row."]
    if found["paired_by"] == "path":
        notes.append("They are paired by path: one of the two has no record of its images' content.")
    if found["not_compared"]:
        notes.append(f"Not in both alike: {first_few(found['not_compared'])}.")
    header = ["", "first", "second", "points", "95% interval", "better"]
    verdicts = ["verdict", *((verdict or "n/a").replace("_", " ") for verdict in found["verdicts"]), "", "", ""]
    terminal.show(Table(f"{first} (first) and {second} (second)", header, rows, [verdicts], notes))


def _better(interval: Sequence[float]) -> str:
    low, high = interval
    if low > 0:
        return "second"
    return "first" if high < 0 else "not clear"
