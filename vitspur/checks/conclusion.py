"""The model's verdict is the strongest of the findings. This module picks the one that leads, and lists the cues."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.checks.base import Outcome, Results
from vitspur.checks.findings import Finding
from vitspur.checks.groups import sentences, tables
from vitspur.checks.groups.check import MISTAKES
from vitspur.checks.listing import FURTHER_CHECKS, GROUPS
from vitspur.display.tables import Table
from vitspur.stats import verdicts

NOT_SHORTCUTS = ("harder", "none_found")
MOST_NAMES = 2  # after a cue
FIRST_SHORTCUTS = 2  # that go before all other cues


@dataclasses.dataclass(frozen=True)
class Conclusion:
    leading: Finding  # whose verdict is the model's
    names: Sequence[str]  # of all the cues with that verdict, its own first
    is_from_an_attribute: bool
    warning: str  # about the majority baseline
    ranking: Table | None  # of the attributes, unless the leading finding says it all

    @property
    def mistakes(self) -> str:
        """Returns the name of the gallery to show if the leading finding has no examples."""
        return MISTAKES

    def entries(self) -> dict[str, Any]:
        """Returns its keys of the results."""
        leading = self.leading
        intervention = {
            "name": self.names[0],
            "verdict": leading.verdict,
            "gap": leading.mean_effect,
            "names": self.names,
        }
        return {
            "verdict": leading.verdict,
            "finding": f"{self.warning} {leading.sentence}".strip(),
            "leading": None if self.is_from_an_attribute else intervention,
        }


def conclude(results: Results, outcomes: Mapping[str, Outcome]) -> Conclusion | None:
    """Returns None if no split was evaluated."""
    if not results["splits"]:
        return None
    judged = results["splits"][results["judged_on"]]
    warning = sentences.against_the_baseline(judged, results["judged_on"])
    by_attribute = GROUPS.findings(results) or [GROUPS.without_attribute(results)]
    ranking = tables.ranking(results) if results["attributes"] else None
    findings = further_findings(results)
    contenders = [*_in_order(findings), *_not_checked(outcomes)]

    if contenders:
        leading = min(contenders, key=lambda finding: verdicts.rank(finding.verdict))
        outranks = verdicts.rank(leading.verdict) < verdicts.rank(by_attribute[0].verdict)
        # Without an attribute, clearing a few properties clears little.
        can_clear = any(check.can_clear and check.record_in(results) for check in FURTHER_CHECKS)
        if outranks or (can_clear and not results["attributes"]):
            names = [_with_its_names(finding, findings) for finding in contenders if finding.verdict == leading.verdict]
            return Conclusion(leading, list(dict.fromkeys(names)), False, warning, ranking)

    names = [finding.cue for finding in by_attribute if finding.verdict == by_attribute[0].verdict]
    return Conclusion(by_attribute[0], names, True, warning, ranking if len(by_attribute) > 1 else None)


def further_findings(results: Results) -> list[Finding]:
    """Returns what was found without an attribute."""
    return [finding for check in FURTHER_CHECKS if check.record_in(results) for finding in check.findings(results)]


def cues(results: Results) -> list[dict[str, Any]]:
    """Lists the two strongest shortcuts, then the other cues that stand, and last those that favour no class."""
    findings = further_findings(results)
    named = {(finding.describes, finding.verdict) for finding in findings}
    listed = [finding for finding in findings if (finding.cue, finding.verdict) not in named]
    listed.sort(key=lambda finding: (finding.verdict in NOT_SHORTCUTS, -_strength(finding)))
    first = [finding for finding in listed if finding.verdict == "shortcut"][:FIRST_SHORTCUTS]
    listed.sort(key=lambda finding: finding not in first)
    return [_cue(f"c{number}", finding) for number, finding in enumerate(listed, start=1)]


def _cue(identifier: str, finding: Finding) -> dict[str, Any]:
    association = finding.association
    return {
        "id": identifier,
        "name": finding.cue,
        "class": finding.class_name,
        "verdict": finding.verdict,
        "where": finding.where,
        "evidence": finding.evidence,
        "effect": finding.effect,
        "interval": finding.interval,
        "tested": finding.evidence == "edit",
        "offered": association.is_clear if association else None,
        "auroc": association.auroc if association else None,
        "labelled_by": "model" if finding.is_model_labelled else "measurement",
    }


def _strength(finding: Finding) -> float:
    return finding.association.strength if finding.association else finding.mean_effect


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Returns those that may lead: the tested ones by their effect, and then the others."""
    tested = [finding for finding in findings if finding.evidence == "edit" and not finding.describes]
    untested = [finding for finding in findings if finding.evidence == "groups"]
    return [*sorted(tested, key=lambda finding: -finding.mean_effect), *sorted(untested, key=_strength, reverse=True)]


def _not_checked(outcomes: Mapping[str, Outcome]) -> list[Finding]:
    return [
        Finding(
            f"{name} not checked",
            "inconclusive",
            f"The model cannot be cleared: the {name} check did not run, as {outcome.reason}.",
            advice=["Give the check what it lacks, and ask again."],
        )
        for name, outcome in outcomes.items()
        if outcome.leaves_doubt
    ]


def _with_its_names(finding: Finding, findings: Sequence[Finding]) -> str:
    proven = [other.cue for other in findings if other.describes == finding.cue and other.verdict == "shortcut"]
    names = list(dict.fromkeys(proven))[:MOST_NAMES]
    return f"{finding.cue} ({', '.join(names)})" if names else finding.cue
