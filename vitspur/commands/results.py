"""`train` and `eval` print a run's results in the same way."""

import logging
from collections.abc import Mapping
from typing import Any

from vitspur.buckets import Location
from vitspur.commands.terminal import Terminal
from vitspur.evaluators import suite
from vitspur.repair import sections as repairs
from vitspur.report.tables import accuracy_tables

log = logging.getLogger(__name__)


def show_results(results: Mapping[str, Any], report: Location, terminal: Terminal) -> None:
    parts = [*suite.analyses(results), *repairs.sections(results)]
    for table in [*accuracy_tables(results), *(table for section in parts for table in section.tables)]:
        terminal.show(table)
    terminal.say()
    for note in [*suite.skipped(results), *results["notes"]]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)
    for finding in filter(None, [results["finding"], *(section.finding for section in parts if section.headline)]):
        terminal.say()
        terminal.say(finding, style="bold")
    terminal.say()
    terminal.say(f"Report: {report}")
