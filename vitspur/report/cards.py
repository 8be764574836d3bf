"""Each cue has a card on the page, with its evidence and the controls with which a person reviews it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.checks import conclusion, definitions, review
from vitspur.checks.base import Results
from vitspur.checks.definitions import Decision
from vitspur.checks.findings import Finding
from vitspur.display.gallery import Gallery
from vitspur.display.tables import points_in_a_cell
from vitspur.stats.verdicts import WORDS, Verdict


@dataclasses.dataclass(frozen=True, eq=False)
class Card:
    name: str
    ids: Sequence[str]  # in `results.json` and `cues.csv`
    verdict: Verdict
    label: str
    effect: str
    sentences: Sequence[str]
    is_model_labelled: bool
    gallery_name: str
    gallery: Gallery | None
    decision: Decision | None
    is_reviewed: bool
    definition: Mapping[str, Any]


def cards(results: Results, galleries: Mapping[str, Gallery]) -> list[Card]:
    further = conclusion.further_findings(results)
    reviewed = {cue.definition for cue in review.known_cues(results) if cue.is_reviewed}

    def card(finding: Finding) -> Card:
        assert finding.definition
        words = [other for other in further if other.describes and other.definition == finding.definition]
        names = {(one.cue, one.class_name) for one in (finding, *words)}
        return Card(
            name=finding.cue,
            ids=[cue["id"] for cue in results["cues"] if (cue["name"], cue["class"]) in names],
            verdict=finding.verdict,
            label="Expected" if finding.decision == "expected" else WORDS[finding.verdict],
            effect=_effect(finding),
            sentences=[one.sentence for one in (finding, *words)],
            is_model_labelled=finding.is_model_labelled or bool(words),
            gallery_name=finding.examples,
            gallery=galleries.get(finding.examples),
            decision=finding.decision,
            is_reviewed=finding.definition in reviewed,
            definition=finding.definition.record(),
        )

    return [card(finding) for finding in conclusion.of_each_cue(results)]


def earlier_review(results: Results) -> dict[str, Any]:
    """Returns the review to which the page adds its cards. It keeps the decisions on cues that were not met here."""
    others = [cue.record() for cue in conclusion.reviewed_but_not_met(results)]
    return {"format": definitions.FORMAT, "format_version": definitions.FORMAT_VERSION, "cues": others}


def _effect(finding: Finding) -> str:
    if finding.effect is None or not finding.interval:
        return "not tested"
    return f"{points_in_a_cell(finding.effect, finding.interval)} points"
