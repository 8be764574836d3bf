"""`train`, `eval` and `audit` print their results in the same way."""

import logging
from collections.abc import Mapping
from typing import Any

from vitspur.buckets import Location
from vitspur.commands import verdict
from vitspur.commands.terminal import Terminal
from vitspur.commands.verdict import ROWS
from vitspur.display.tables import Table, abridged, accuracy_table, accuracy_tables
from vitspur.repairs import before_and_after
from vitspur.report import contents, cues, of_labels, omissions

log = logging.getLogger(__name__)


def show_results(results: Mapping[str, Any], report: Location, terminal: Terminal) -> None:
    sections = contents.further_sections(results)
    is_audit = "audit" in results
    has_many_groups = any(len(result["groups"]) > ROWS for result in results["splits"].values())
    # Where the screen is full, the sections' sentences stand for their tables.
    is_brief = is_audit or has_many_groups

    not_run = omissions.in_brief(results) if is_brief else omissions.in_full(results)
    if is_audit:
        _show_the_repair(results, terminal)
        _show_the_outcome(results, terminal)
        for note in not_run:
            terminal.say(note)
        tables = [_strongest_attribute(results)]
    elif has_many_groups:
        tables = accuracy_tables(results, ROWS)[-1:]
    else:
        tables = accuracy_tables(results, ROWS)
        tables += [abridged(table, 2 * ROWS) for section in sections for table in section.tables]
    for table in tables:
        terminal.show(table)
    if results["verdict"]:
        verdict.show_figures(results, terminal)
    else:
        terminal.say()

    for note in results["notes"] if is_audit else [*not_run, *results["notes"]]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)

    paragraphs = contents.summary(results, [section for section in sections if section.headline or is_brief])
    if results["verdict"] and not is_audit:  # A run has printed its training above, so it ends with the verdict.
        _show_the_outcome(results, terminal)
    elif results["finding"] and not results["verdict"]:
        paragraphs.insert(0, results["finding"])
    for paragraph in paragraphs:
        terminal.say()
        terminal.say(paragraph, style="bold")
    terminal.say()
    terminal.say(f"Report: {report}")


def show_labels(results: Mapping[str, Any], report: Location, terminal: Terminal) -> None:
    verdict.show_verdict(results, terminal)
    terminal.show(abridged(of_labels.table(results), 2 * ROWS, which="strongest"))
    terminal.say()
    for note in results["notes"]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)
    terminal.say()
    terminal.say(f"Report: {report}")


def _show_the_repair(results: Mapping[str, Any], terminal: Terminal) -> None:
    story = before_and_after.story(results) if "repaired" in results else None
    if story:
        terminal.say()
        terminal.say(story.headline, style="bold")
        terminal.say(" ".join(story.sentences))
        if story.table:
            terminal.show(story.table)


def _show_the_outcome(results: Mapping[str, Any], terminal: Terminal) -> None:
    verdict.show_verdict(results, terminal)
    if listed := cues.table(results):
        terminal.show(listed)


def _strongest_attribute(results: Mapping[str, Any]) -> Table:
    if not results["attributes"]:
        return accuracy_table("Accuracy by class", results["splits"]["test"], ROWS)
    name, strongest = next(iter(results["attributes"].items()))
    return accuracy_table(f"Accuracy by class/{name}", strongest["splits"]["test"], ROWS)
