"""`vitspur compare` sets two audits or runs on the same images side by side."""

import json
from collections.abc import Sequence
from pathlib import Path

from vitspur.audits import comparison
from vitspur.commands.terminal import Terminal
from vitspur.display.tables import Table, percent
from vitspur.errors import first_few


def run(first: Path, second: Path, as_json: bool, terminal: Terminal) -> None:
    compared = comparison.compare(first, second)
    if as_json:
        terminal.say(json.dumps(compared, indent=2))
        return
    figures = {"accuracy": compared["average"], "balanced accuracy": compared["balanced_accuracy"]}
    figures |= {f"worst group by {name}": figure for name, figure in compared["worst_group"].items()}
    rows: list[Sequence[str]] = [
        [
            name,
            percent(figure["first"]),
            percent(figure["second"]),
            f"{100 * figure['difference']:+.1f}",
            " to ".join(f"{100 * end:+.1f}" for end in figure["interval"]),
            _better(figure["interval"]),
        ]
        for name, figure in figures.items()
    ]
    counted = f" in {compared['units']:,} units" if compared["units"] else ""
    notes = [f"The intervals are paired, over {compared['count']:,} images{counted}. Each holds for its own row."]
    if compared["paired_by"] == "path":
        notes.append("They are paired by path: one of the two has no record of its images' content.")
    if compared["not_compared"]:
        notes.append(f"Not in both alike: {first_few(compared['not_compared'])}.")
    header = ["", "first", "second", "points", "95% interval", "better"]
    verdicts = ["verdict", *((verdict or "n/a").replace("_", " ") for verdict in compared["verdicts"]), "", "", ""]
    terminal.show(Table(f"{first} (first) and {second} (second)", header, rows, [verdicts], notes))


def _better(interval: Sequence[float]) -> str:
    low, high = interval
    if low > 0:
        return "second"
    return "first" if high < 0 else "not clear"
