"""A person has the last word: a review marks cues as shortcuts or as expected, and may rename them."""

import dataclasses
from collections.abc import Iterable, Sequence

from vitspur.checks.base import Check, Results
from vitspur.checks.definitions import KnownCue
from vitspur.checks.findings import Finding


def known_cues(results: Results) -> list[KnownCue]:
    return [KnownCue.of(record) for record in results.get("known_cues", ())]


def findings_of(check: Check, results: Results) -> list[Finding]:
    """Returns the check's findings as the review leaves them."""
    return applied(check.findings(results), known_cues(results)) if check.record_in(results) else []


def applied(findings: Iterable[Finding], known: Sequence[KnownCue]) -> list[Finding]:
    by_definition = {cue.definition: cue for cue in known}
    reviewed = []
    for finding in findings:
        cue = by_definition.get(finding.definition) if finding.definition else None
        if cue is None:
            reviewed.append(finding)
        elif not finding.describes:
            reviewed.append(_decided(_renamed(finding, cue.name), cue))
        elif cue.name == finding.describes:  # A person's name for a cue takes the place of a model's words for it.
            reviewed.append(_decided(finding, cue))
    return reviewed


def _renamed(finding: Finding, name: str) -> Finding:
    if name == finding.cue:
        return finding
    sentence = f"{finding.sentence} The review calls it “{name}”."
    return dataclasses.replace(finding, cue=name, found_as=finding.cue, sentence=sentence)


def _decided(finding: Finding, cue: KnownCue) -> Finding:
    """A mark says what a cue is, and not that this model uses it: only a suspect becomes a shortcut."""
    finding = dataclasses.replace(finding, decision=cue.decision, measured=finding.verdict)
    if cue.decision == "expected":
        _, colon, figures = finding.sentence.partition(": ")
        sentence = f"The review marks “{finding.cue}” as expected, so it does not count"
        sentence += f". As measured, {figures}" if colon else "."
        return dataclasses.replace(finding, verdict="none_found", sentence=sentence, advice=())
    if cue.decision == "shortcut" and finding.verdict == "suspect":
        sentence = f"The review marks “{finding.cue}” as a shortcut. {finding.sentence}"
        return dataclasses.replace(finding, verdict="shortcut", sentence=sentence)
    return finding
