"""The page's first screen has the verdict, its size, some examples, and what to do next."""

import dataclasses
from collections.abc import Mapping, Sequence

from vitspur.checks.base import Results
from vitspur.checks.conclusion import Conclusion
from vitspur.checks.findings import Bar, Finding
from vitspur.display.gallery import Gallery
from vitspur.display.tables import Table
from vitspur.errors import first_few
from vitspur.report import cues, omissions
from vitspur.stats.verdicts import FLAGGED, WORDS, Verdict

PAIRS_SHOWN = 3
NAMES_SHOWN = 4


@dataclasses.dataclass(frozen=True)
class Lead:
    verdict: Verdict
    headline: str
    warning: str
    sentence: str
    not_checked: Sequence[str]
    bars: Mapping[str, Sequence[Bar]]
    examples: Gallery | None
    steps: Sequence[str]
    cues: Table | None
    ranking: Table | None
    mistakes: Gallery | None


def lead(conclusion: Conclusion, results: Results, galleries: Mapping[str, Gallery]) -> Lead:
    finding = conclusion.leading
    return Lead(
        verdict=finding.verdict,
        headline=f"{WORDS[finding.verdict]}: {first_few(conclusion.names, NAMES_SHOWN)}",
        warning=conclusion.warning,
        sentence=finding.sentence,
        not_checked=omissions.in_brief(results),
        bars=finding.bars,
        examples=_examples(finding, galleries),
        steps=_steps(conclusion, results),
        cues=cues.table(results),
        ranking=conclusion.ranking,
        mistakes=galleries.get(conclusion.mistakes),
    )


def _examples(finding: Finding, galleries: Mapping[str, Gallery]) -> Gallery | None:
    gallery = galleries.get(finding.examples)
    if gallery is None or finding.evidence == "groups":
        return gallery
    # Without a shortcut, pairs that flip are only noise.
    if finding.verdict not in FLAGGED:
        return None
    return dataclasses.replace(gallery, tiles=gallery.tiles[:PAIRS_SHOWN])


def _steps(conclusion: Conclusion, results: Results) -> list[str]:
    finding = conclusion.leading
    steps = list(finding.advice or _usual_advice(finding))
    if conclusion.warning:
        steps.insert(0, "Do not judge this model by its accuracy alone: look at each class.")
    if finding.verdict == "shortcut":
        steps.append(_how_to_repair(finding, results))
    if not results["attributes"] and omissions.could_intervene(results):
        steps.append(omissions.HOW_TO_INTERVENE)
    return steps


def _usual_advice(finding: Finding) -> list[str]:
    if finding.verdict == "shortcut":
        return [
            "Look at the pairs: only what should not matter was changed.",
            f"Collect images that vary the {finding.cue} within each class.",
        ]
    if finding.verdict == "suspect":
        return [
            f"Look at the pictures, and decide whether “{finding.cue}” belongs to the class. If it does, do nothing.",
            "If not, add training images that go against it. cues.csv says how much of it each image has.",
        ]
    if finding.verdict == "harder":
        return [f"Add training images of every class that vary in {finding.cue}."]
    if finding.verdict == "none_found":
        return ["Nothing, for what was tried. A shortcut through anything else would not have shown here."]
    if finding.evidence == "edit":
        return ["Ask again with more images, and a larger --config.eval.sample."]
    return [
        f"Look at the pictures. If “{finding.cue}” should not decide the class, note it in a column of the table, add "
        "images that go against it, and ask again."
    ]


def _how_to_repair(finding: Finding, results: Results) -> str:
    is_audit = "audit" in results
    if is_audit and finding.evidence == "edit" and finding.can_refit:
        return "Add --write-training-data=DIR for edited images and groups to retrain on. Then audit again."
    if finding.evidence == "edit" and not finding.can_refit:
        return f"Retrain so that “{finding.cue}” is as common in each class, or is cropped away. Then ask again."
    if is_audit or not finding.can_refit:
        return f"Retrain so that each class counts the same with each {finding.cue}, and ask again."
    if results["refitted_head"]:
        return "Export the run, which gets the refitted head. Repair, below, has what that gains and costs."
    return "Repair it without training again: give this run to vitspur eval, with --config.refit.method=best."
