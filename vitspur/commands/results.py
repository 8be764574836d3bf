"""`train`, `eval` and `audit` print their results in the same way."""

import logging
from collections.abc import Mapping
from typing import Any

from vitspur import outputs
from vitspur.buckets import Location
from vitspur.commands import verdict
from vitspur.commands.terminal import Terminal
from vitspur.evaluators import suite
from vitspur.repair import sections as repairs
from vitspur.report.tables import Table, abridged, accuracy_table, accuracy_tables

log = logging.getLogger(__name__)


def show_results(results: Mapping[str, Any], report: Location, terminal: Terminal) -> None:
    parts, is_audit = [*suite.analyses(results), *repairs.sections(results)], "audit" in results
    crowded = any(len(result["groups"]) > verdict.ROWS for result in results["splits"].values())
    for table in _strongest_attribute(results) if is_audit else accuracy_tables(results, verdict.ROWS)[-crowded:]:
        terminal.show(table)
    # Where the screen is full, the analyses' findings stand for their tables.
    brief = is_audit or crowded
    for table in () if brief else (table for section in parts for table in section.tables):
        terminal.show(abridged(table, 2 * verdict.ROWS))
    if results.get("verdict"):
        verdict.show_figures(results, terminal)
    else:
        terminal.say()
    for note in [*(suite.not_checked(results) if brief else suite.skipped(results)), *results["notes"]]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)
    if results.get("verdict"):
        verdict.show_verdict(results, terminal)
    older = [] if results.get("verdict") else [results["finding"]]
    further = outputs.further_findings(results, [section for section in parts if section.headline or brief])
    for finding in filter(None, [*older, *further]):
        terminal.say()
        terminal.say(finding, style="bold")
    terminal.say()
    terminal.say(f"Report: {report}")


def _strongest_attribute(results: Mapping[str, Any]) -> list[Table]:
    name, strongest = next(iter(results["attributes"].items()), ("", results))
    return [accuracy_table(f"Accuracy by class{'/' * bool(name)}{name}", strongest["splits"]["test"], verdict.ROWS)]
