"""The model's verdict is the strongest of the findings. This module picks the one that leads, and lists the cues."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.checks import review
from vitspur.checks.base import Outcome, Results
from vitspur.checks.definitions import Definition, KnownCue
from vitspur.checks.findings import Finding
from vitspur.checks.groups import sentences
from vitspur.checks.groups.check import MISTAKES
from vitspur.checks.listing import FURTHER_CHECKS, GROUPS
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.errors import first_few
from vitspur.stats import verdicts

MOST_NAMES = 2  # after a cue
CUES_FILE = "cues.csv"


@dataclasses.dataclass(frozen=True)
class Conclusion:
    leading: Finding  # whose verdict is the model's
    names: Sequence[str]  # of all the cues with that verdict, its own first
    is_from_an_attribute: bool
    warning: str  # about the majority baseline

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
    by_attribute = sorted(review.findings_of(GROUPS, results), key=lambda finding: verdicts.rank(finding.verdict))
    by_attribute = by_attribute or [GROUPS.without_attribute(results)]
    findings = further_findings(results)
    contenders = [*_in_order(findings), *_not_checked(outcomes)]

    if contenders:
        leading = min(contenders, key=lambda finding: verdicts.rank(finding.verdict))
        outranks = verdicts.rank(leading.verdict) < verdicts.rank(by_attribute[0].verdict)
        # Without an attribute, clearing a few properties clears little.
        can_clear = any(check.can_clear and check.record_in(results) for check in FURTHER_CHECKS)
        if outranks or (can_clear and not results["attributes"]):
            alike = [finding for finding in contenders if finding.verdict == leading.verdict]
            if leading.verdict == "none_found":  # The search for patterns speaks for all that it tried.
                alike = [finding for finding in alike if not finding.is_model_labelled] or alike
            names = [_with_its_names(finding, findings) for finding in alike]
            leading = _apart_from_the_expected(leading, results)
            return Conclusion(leading, list(dict.fromkeys(names)), False, warning)

    names = [finding.cue for finding in by_attribute if finding.verdict == by_attribute[0].verdict]
    leading = _apart_from_the_expected(by_attribute[0], results)
    return Conclusion(leading, names, True, warning)


def further_findings(results: Results) -> list[Finding]:
    """Returns what was found without an attribute."""
    return [finding for check in FURTHER_CHECKS for finding in review.findings_of(check, results)]


def of_each_cue(results: Results) -> list[Finding]:
    """Returns one finding for each attribute and each other cue, the strongest first."""
    findings = [*review.findings_of(GROUPS, results), *_in_order(further_findings(results))]
    distinct: dict[Definition, Finding] = {}
    for finding in sorted(findings, key=lambda finding: verdicts.rank(finding.verdict)):
        if finding.definition:
            distinct.setdefault(finding.definition, finding)
    return list(distinct.values())


def flagged(results: Results) -> list[KnownCue]:
    """Returns the shortcuts and the suspects, for another audit or a repair to take up."""
    findings = [finding for finding in of_each_cue(results) if finding.verdict in verdicts.FLAGGED]
    return [KnownCue(finding.definition, finding.cue) for finding in findings if finding.definition]


def reviewed_but_not_met(results: Results) -> list[KnownCue]:
    met = {finding.definition for finding in of_each_cue(results)}
    return [cue for cue in review.known_cues(results) if cue.is_reviewed and cue.definition not in met]


def cues(results: Results) -> list[dict[str, Any]]:
    """Lists the cues by their verdict, and then by their effect. Words stand for the cue that they describe."""
    findings = [finding for finding in further_findings(results) if finding.is_a_cue]
    effects = {finding.cue: finding.mean_effect for finding in findings if not finding.describes}

    def order(finding: Finding) -> tuple[int, float, float]:
        return verdicts.rank(finding.verdict), -effects.get(finding.describes, finding.mean_effect), -_strength(finding)

    named = {(finding.describes, finding.verdict) for finding in findings}
    distinct: dict[tuple[str, str | None], Finding] = {}
    for finding in sorted(findings, key=order):
        if (finding.cue, finding.verdict) not in named:
            distinct.setdefault((finding.cue, finding.class_name), finding)
    return [_cue(f"c{number}", finding) for number, finding in enumerate(distinct.values(), start=1)]


def cues_file(results: Results, outcomes: Mapping[str, Outcome], examined: ImageSet) -> str:
    """Returns how much of each cue each image has. A cell is empty where that was not measured."""
    presence = {key: values for outcome in outcomes.values() for key, values in outcome.presence.items()}
    unknown = np.full(len(examined.records), np.nan)
    columns = [presence.get((cue.get("found_as", cue["name"]), cue["class"]), unknown) for cue in results["cues"]]
    rows = (
        [record.id, *("" if np.isnan(column[row]) else float(f"{column[row]:.5g}") for column in columns)]
        for row, record in enumerate(examined.records)
    )
    return tables.render(["id", *(cue["id"] for cue in results["cues"])], rows)


def _cue(identifier: str, finding: Finding) -> dict[str, Any]:
    association = finding.association
    of_a_review = {"review": finding.decision, "measured": finding.measured} if finding.decision else {}
    renamed = {"found_as": finding.found_as} if finding.found_as else {}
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
        **of_a_review,
        **renamed,
    }


def _apart_from_the_expected(leading: Finding, results: Results) -> Finding:
    """A model that only the review clears is not said to use nothing."""
    excused = [cue for cue in of_each_cue(results) if cue.decision == "expected" and cue.measured != "none_found"]
    if leading.verdict != "none_found" or not excused:
        return leading
    names = first_few([f"“{finding.cue}”" for finding in excused])
    sentence = f"No shortcut was found, apart from what the review marks as expected: {names}."
    return Finding(leading.cue, "none_found", sentence, is_a_cue=False)


def _strength(finding: Finding) -> float:
    return finding.association.strength if finding.association else finding.mean_effect


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Returns those that may lead: the tested ones by their effect, and then the others."""
    tested = [finding for finding in findings if finding.evidence == "edit" and not finding.describes]
    untested = [finding for finding in findings if finding.evidence == "groups"]
    return [*sorted(tested, key=lambda finding: -finding.mean_effect), *sorted(untested, key=_strength, reverse=True)]


def _not_checked(outcomes: Mapping[str, Outcome]) -> list[Finding]:
    ran = {name for name, outcome in outcomes.items() if outcome.status == "ran"}
    made_up_for = {check.name for check in FURTHER_CHECKS if check.stand_in in ran}
    return [
        Finding(
            f"{name} not checked",
            "inconclusive",
            f"The model cannot be cleared: the {name} check did not run, as {outcome.reason}.",
            advice=["Give the check what it lacks, and ask again."],
        )
        for name, outcome in outcomes.items()
        if outcome.leaves_doubt and not (outcome.status == "skipped" and name in made_up_for)
    ]


def _with_its_names(finding: Finding, findings: Sequence[Finding]) -> str:
    proven = [other.cue for other in findings if other.describes == finding.cue and other.verdict == "shortcut"]
    names = list(dict.fromkeys(proven))[:MOST_NAMES]
    return f"{finding.cue} ({', '.join(names)})" if names else finding.cue
