"""The page's first screen says whether the model can be relied on, why, and what to do next."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from vitspur.checks.base import Results
from vitspur.checks.conclusion import Conclusion
from vitspur.checks.findings import Bar, Finding
from vitspur.display.gallery import Gallery
from vitspur.errors import first_few
from vitspur.repairs import before_and_after
from vitspur.repairs.before_and_after import Story
from vitspur.report import omissions
from vitspur.stats.verdicts import FLAGGED, WORDS, Verdict

PAIRS_SHOWN = 3
NAMES_SHOWN = 4
ANSWERS: dict[Verdict, str] = {
    "shortcut": "Do not rely on this model: it takes a shortcut.",
    "suspect": "Do not rely on this model until a person has judged what it fails on.",
    "harder": "No shortcut was found, but some images are harder for this model.",
    "inconclusive": "This report cannot tell whether the model takes a shortcut.",
    "none_found": "No shortcut was found in what was checked.",
}

Look = Literal["broken", "doubtful", "unknown", "sound"]
LOOKS: dict[Verdict, Look] = {
    "shortcut": "broken",
    "suspect": "doubtful",
    "harder": "sound",
    "inconclusive": "unknown",
    "none_found": "sound",
}


class Step(NamedTuple):
    text: str
    command: str = ""


@dataclasses.dataclass(frozen=True)
class Lead:
    repair: Story | None
    verdict: Verdict
    look: Look
    answer: str
    headline: str
    warning: str
    sentence: str
    failures: Sequence[str]
    bars: Mapping[str, Sequence[Bar]]
    examples: Gallery | None
    steps: Sequence[Step]


def lead(conclusion: Conclusion, results: Results, galleries: Mapping[str, Gallery], folder_name: str) -> Lead:
    finding = conclusion.leading
    story = before_and_after.story(results)
    failures = omissions.failures(results)
    answer = ANSWERS[finding.verdict]
    look = LOOKS[finding.verdict]
    if look == "sound" and (failures or not results["beats_chance"]):  # The gate does not pass these either.
        answer = ANSWERS["inconclusive"]
        look = "unknown"
    if story and story.is_repaired and "audit" not in results:
        answer = "What was found before the repair, with the trained head:"
    return Lead(
        repair=story,
        verdict=finding.verdict,
        look=look,
        answer=answer,
        headline=f"{WORDS[finding.verdict]}: {first_few(conclusion.names, NAMES_SHOWN)}",
        warning=conclusion.warning,
        sentence=finding.sentence,
        failures=failures,
        bars=finding.bars,
        examples=_examples(conclusion, galleries),
        steps=_steps(conclusion, results, folder_name),
    )


def _examples(conclusion: Conclusion, galleries: Mapping[str, Gallery]) -> Gallery | None:
    finding = conclusion.leading
    gallery = galleries.get(finding.examples)
    if gallery and gallery.tiles and (finding.verdict in FLAGGED or finding.evidence == "groups"):
        shown = gallery.tiles if finding.evidence == "groups" else gallery.tiles[:PAIRS_SHOWN]
        return Gallery(gallery.title, shown)
    # Without a shortcut, pairs that flip are only noise. Ordinary ones show what was tried.
    for edited in (gallery, *galleries.values()):
        if edited and edited.ordinary and edited.ordinary[0].roles:
            title = f"Drawn at random: the same image {' and '.join(edited.ordinary[0].roles)}"
            return Gallery(title, edited.ordinary[:PAIRS_SHOWN])
    mistakes = galleries.get(conclusion.mistakes)
    return Gallery(mistakes.title, mistakes.tiles[: 2 * PAIRS_SHOWN]) if mistakes and mistakes.tiles else None


def _steps(conclusion: Conclusion, results: Results, folder_name: str) -> list[Step]:
    finding = conclusion.leading
    if "audit" not in results:
        steps = _of_a_run(finding, results, folder_name)
    elif "repaired" in results and results["repaired"]["output"]:
        steps = _after_a_repair(finding, results)
    elif "repaired" in results or "training_data" in results:
        steps = [Step(text) for text in finding.advice or _usual_advice(finding)]
        if finding.verdict in FLAGGED:
            steps.append(Step("Retrain with the weights and the edited images that were written, and audit again."))
    else:
        steps = _of_an_audit(finding, results)
    if conclusion.warning:
        steps.append(Step("Do not judge this model by its accuracy alone: look at each class."))
    return steps


def _of_an_audit(finding: Finding, results: Results) -> list[Step]:
    advice = [Step(text) for text in finding.advice or _usual_advice(finding)]
    flags = results["audit"]["flags"]
    review = _review_flags(results)
    has_a_model = any(flag.startswith(("--model=", "--predictions=")) for flag in flags)
    if finding.verdict in FLAGGED and has_a_model:
        needs_review = finding.verdict == "suspect"
        command = _command(
            "repair", *flags, *(["--review=review.json"] if needs_review else review), "--output=repaired"
        )
        text = "If it does not, repair the model:" if needs_review else "Repair the model:"
        return [*advice[:1], Step(text, command), *advice[1:]]
    if LOOKS[finding.verdict] == "sound":
        return [
            *advice,
            Step("Hold later models to the same test:", _command("audit", *flags, *review, "--fail-on-shortcut")),
        ]
    if finding.verdict == "inconclusive" and finding.evidence == "edit" and not finding.advice:
        others = [flag for flag in flags if not flag.startswith("--config.eval.sample=")]
        larger = f"--config.eval.sample={3 * results['audit']['sample']}"
        return [Step("Ask again with more images, and edit more of them:", _command("audit", *others, *review, larger))]
    return advice


def _after_a_repair(finding: Finding, results: Results) -> list[Step]:
    repaired = results["repaired"]
    flags = [flag for flag in results["audit"]["flags"] if not flag.startswith(("--model=", "--head="))]
    review = _review_flags(results)
    gate = _command(
        "audit", f"--model={repaired.get('model', repaired['output'])}", *flags, *review, "--fail-on-shortcut"
    )
    steps = [Step("Serve the new files in place of the old, and hold them to the test on new images:", gate)]
    if finding.verdict in FLAGGED:
        left = f"A new head has not removed all of it. Add images that go against “{finding.cue}”, or retrain"
        steps.insert(0, Step(f"{left} with the weights and the edited images in training_data."))
    return steps


def _of_a_run(finding: Finding, results: Results, folder_name: str) -> list[Step]:
    workdir = f"--workdir={folder_name}"
    if results["refitted_head"]:
        return [Step("Export the run, which gets the new head:", _command("export", workdir, "--output=repaired"))]
    steps = [Step(text) for text in finding.advice or _usual_advice(finding)]
    if finding.verdict in FLAGGED and not results["repair"]:
        command = _command("eval", workdir, "--config.refit.method=best")
        steps.append(Step("Repair it without training again:", command))
    if not results["attributes"] and omissions.could_intervene(results):
        steps.append(Step(omissions.HOW_TO_INTERVENE))
    return steps


def _usual_advice(finding: Finding) -> list[str]:
    if finding.verdict == "shortcut" and finding.evidence == "edit":
        return ["Look at the pictures. If the model may rightly use this, mark it as expected under Cues."]
    if finding.verdict in FLAGGED:
        return [f"Decide whether “{finding.cue}” belongs to the class. Mark it under Cues, and save the review."]
    if finding.verdict == "harder":
        return [f"Add training images of every class that vary in {finding.cue}."]
    if finding.verdict == "none_found":
        return ["Read what was checked, below. A shortcut through anything else would not have shown here."]
    if finding.evidence == "edit":
        return ["Ask again with more images, and a larger --config.eval.sample."]
    return [
        f"Look at the pictures. If “{finding.cue}” should not decide the class, note it in a column of the table, add "
        "images that go against it, and ask again."
    ]


def _review_flags(results: Results) -> list[str]:
    name = results["audit"]["review"]
    return [f"--review={name}"] if name else []


def _command(*words: str) -> str:
    return shlex.join(["vitspur", *words])
