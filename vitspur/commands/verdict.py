"""Every command that gives a verdict prints it in the same way."""

from collections.abc import Mapping
from typing import Any

from vitspur.checks.groups import tables
from vitspur.commands.terminal import Terminal
from vitspur.display.tables import abridged

# A table with more rows is abridged, so that the results fit a screen.
ROWS = 12


def show_figures(results: Mapping[str, Any], terminal: Terminal) -> None:
    if len(results["attributes"]) > 1:
        terminal.show(abridged(tables.ranking(results), ROWS, which="strongest"))
    terminal.say()
    terminal.say(tables.metrics_line(results["splits"][results["judged_on"]]))


def show_verdict(results: Mapping[str, Any], terminal: Terminal) -> None:
    terminal.say()
    terminal.say(f"Verdict: {results['verdict']}", style="bold")
    terminal.say(results["finding"], style="bold")
