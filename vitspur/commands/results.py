"""A run's results, as `train` and `eval` print them."""

import logging
from collections.abc import Mapping
from typing import Any

from vitspur.buckets import Location
from vitspur.commands.terminal import Terminal
from vitspur.report import sections
from vitspur.report.tables import accuracy_tables

log = logging.getLogger(__name__)


def show_results(results: Mapping[str, Any], report: Location, terminal: Terminal) -> None:
    analyses = sections.analyses(results)
    for table in [*accuracy_tables(results), *(table for section in analyses for table in section.tables)]:
        terminal.show(table)
    terminal.say()
    for note in [*sections.skipped(results), *results["notes"]]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)
    if results["finding"]:
        terminal.say()
        terminal.say(results["finding"], style="bold")
    terminal.say()
    terminal.say(f"Report: {report}")
