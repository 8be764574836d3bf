"""The results become the sections that the page and the terminal show."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.checks import review
from vitspur.checks.base import Check, Results
from vitspur.checks.groups import tables
from vitspur.checks.listing import FURTHER_CHECKS, GROUPS
from vitspur.display.sections import Section
from vitspur.display.tables import Table
from vitspur.repairs import sections as repairs
from vitspur.report import omissions, privacy
from vitspur.stats.verdicts import FLAGGED


def all_sections(results: Results, of_training: Sequence[Section], settings: Mapping[str, Any]) -> list[Section]:
    sections = GROUPS.sections(results) if GROUPS.record_in(results) else []
    if len(results["attributes"]) > 1:
        sections.insert(0, Section("All the attributes", tables=[tables.ranking(results)]))
    sections += further_sections(results)
    if omissions.could_intervene(results):
        sections.append(Section("Interventions", notes=[omissions.HOW_TO_INTERVENE]))
    if parts := omissions.of_parts(results):
        sections.append(Section("Skipped", notes=parts))
    rows = [[key, privacy.setting(key, value)] for key, value in settings.items() if value not in ("", None, ())]
    return [*sections, *of_training, Section("Settings", tables=[Table("", ["key", "value"], rows)])]


def further_sections(results: Results) -> list[Section]:
    """Returns those that go beyond accuracy by group."""
    ran = [check for check in FURTHER_CHECKS if check.record_in(results)]
    return [*(section for check in ran for section in _as_reviewed(check, results)), *repairs.sections(results)]


def _as_reviewed(check: Check, results: Results) -> list[Section]:
    """A section still has what was measured, but does not call a shortcut what a person expects."""
    findings = review.findings_of(check, results)
    expected = [finding for finding in findings if finding.decision == "expected"]
    sections = check.sections(results)
    if not expected:
        return sections
    others = [finding for finding in findings if finding.verdict in FLAGGED]
    sentences = [finding.sentence for finding in (*others, *expected)]
    return [dataclasses.replace(section, title=check.title, sentences=sentences) for section in sections]


def summary(results: Results, sections: Sequence[Section]) -> list[str]:
    """Returns a paragraph for each section, less the sentence that has been given with the verdict."""
    given = results["finding"] or ""
    paragraphs = (" ".join(sentence for sentence in section.sentences if sentence not in given) for section in sections)
    return [paragraph for paragraph in paragraphs if paragraph]
