"""The results become the sections that the page and the terminal show."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.checks.base import Results
from vitspur.checks.listing import FURTHER_CHECKS, GROUPS
from vitspur.display.sections import Section
from vitspur.display.tables import Table
from vitspur.repairs import sections as repairs
from vitspur.report import omissions, privacy


def all_sections(results: Results, of_training: Sequence[Section], settings: Mapping[str, Any]) -> list[Section]:
    sections = GROUPS.sections(results) if GROUPS.record_in(results) else []
    sections += further_sections(results)
    if omissions.could_intervene(results):
        sections.append(Section("Interventions", notes=[omissions.HOW_TO_INTERVENE]))
    if reasons := omissions.in_full(results):
        sections.append(Section("Skipped", notes=reasons))
    rows = [[key, privacy.setting(key, value)] for key, value in settings.items() if value not in ("", None, ())]
    return [*sections, *of_training, Section("Settings", tables=[Table("", ["key", "value"], rows)])]


def further_sections(results: Results) -> list[Section]:
    """Returns those that go beyond accuracy by group."""
    of_checks = [section for check in FURTHER_CHECKS if check.record_in(results) for section in check.sections(results)]
    return [*of_checks, *repairs.sections(results)]


def summary(results: Results, sections: Sequence[Section]) -> list[str]:
    """Returns a paragraph for each section, less the sentence that has been given with the verdict."""
    given = results["finding"] or ""
    paragraphs = (" ".join(sentence for sentence in section.sentences if sentence not in given) for section in sections)
    return [paragraph for paragraph in paragraphs if paragraph]
