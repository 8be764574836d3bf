"""A repair is told by what changed: each cue, the worst group, the ordinary images, and what is left."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.checks import conclusion, review
from vitspur.checks.base import Results
from vitspur.checks.findings import Finding
from vitspur.display.tables import Table, percent, points_in_a_cell
from vitspur.errors import first_few
from vitspur.repairs.choosing import TRAINED
from vitspur.stats.shift import LARGE
from vitspur.stats.verdicts import FLAGGED

CROSS_FITTED = (
    "The data has no test split, so each image is answered by the same repair, fitted without that image. "
    "The method was chosen on these images, so confirm it on new ones."
)


@dataclasses.dataclass(frozen=True)
class Story:
    is_repaired: bool
    headline: str
    sentences: Sequence[str]
    table: Table | None = None


def record(before: Results, after: Results, is_cross_fitted: bool) -> dict[str, Any]:
    """Takes two audits of the same images, and lists each cue that either flags or that the repair worked against."""
    old, new = ({cue.definition: cue for cue in conclusion.of_each_cue(results)} for results in (before, after))
    known = {cue.definition: cue for cue in review.known_cues(after) if cue.decision != "expected"}
    names = {definition: cue.cue for definition, cue in (*old.items(), *new.items()) if cue.verdict in FLAGGED}
    names |= {definition: cue.name for definition, cue in known.items()}
    cues = [
        {"name": name, "before": _measured(old.get(definition)), "after": _measured(new.get(definition))}
        for definition, name in names.items()
    ]
    return {"before": _figures(before), "after": _figures(after), "cues": cues, "is_cross_fitted": is_cross_fitted}


def story(results: Results) -> Story | None:
    """Returns None unless a repair was tried."""
    if "repaired" in results:
        return _of_a_model(results) if results["repaired"]["output"] else _of_no_change(results)
    if "training_data" in results:
        headline = f"Data to retrain on is in {results['training_data']['folder']}"
        return Story(False, headline, [results["training_data"]["note"], "The model itself is unchanged."])
    return _of_a_run(results) if results.get("refitted_head") else None


def _figures(results: Results) -> dict[str, Any]:
    judged = results["splits"]["test"]
    every = [judged, *(record["splits"]["test"] for record in results["attributes"].values())]
    worst = min(every, key=lambda result: result["worst_group"])
    shown = {key: judged[key] for key in ("average", "balanced_accuracy", "auroc", "count")}
    return {"verdict": results["verdict"], "worst_group": worst["worst_group"], **shown}


def _measured(finding: Finding | None) -> dict[str, Any] | None:
    if finding is None:
        return None
    return {"verdict": finding.verdict, "effect": finding.effect, "interval": finding.interval}


def _of_a_model(results: Results) -> Story:
    repaired = results["repaired"]
    before = repaired["before"]
    after = repaired["after"]
    rows = [[f"{cue['name']}: points lost", _effect(cue["before"]), _effect(cue["after"])] for cue in repaired["cues"]]
    worst = "worst group" if results["attributes"] else "worst class"
    measures = {worst: "worst_group", f"accuracy on all {after['count']:,} images": "average", "AUROC": "auroc"}
    rows += [
        [name, percent(before[key]), percent(after[key])] for name, key in measures.items() if after[key] is not None
    ]
    notes = [CROSS_FITTED] if repaired["is_cross_fitted"] else ["The test images had no say in the repair."]
    table = Table("Before and after", ["", "before", "after"], rows, _cross_validated(results), notes)

    checked = repaired["checked"]
    sentences = [
        f"The folder has {first_few(repaired['files'])}, under their old names. Opened again and {checked['how']}, "
        f"it gives the intended scores on {checked['images']} images."
    ]
    if repaired["left_out"]:
        sentences.append(f"These may hold the old weights, and are left out: {first_few(repaired['left_out'])}.")
    left = _what_is_left(results)
    headline = f"{'Partly repaired' if left else 'Repaired'}: the new model is in the folder “{repaired['output']}”"
    sentences = [*left, *sentences]
    return Story(True, headline, sentences, table)


def _what_is_left(results: Results) -> list[str]:
    """A head that was fitted on edits may pass them and still use the real cue, so unedited images count too."""
    measured = [cue for cue in results["repaired"]["cues"] if cue["after"]]
    sentences = []
    for verdicts, opening in ((FLAGGED, "Flagged now"), (["inconclusive"], "Not ruled out")):
        if names := [cue["name"] for cue in measured if cue["after"]["verdict"] in verdicts]:
            sentences.append(f"{opening}: {first_few(names)}.")
    comparison = results["repair"]
    accuracies = comparison["heads"][results["refitted_head"]]["groups"]
    ranked = [sorted(names, key=accuracies.__getitem__) for names in comparison["real_groups"] if names]
    uneven = [names for names in ranked if accuracies[names[-1]] - accuracies[names[0]] >= LARGE]
    if uneven:
        worst, *_, best = min(uneven, key=lambda names: accuracies[names[0]])
        sentences.append(
            f"On unedited images it gets {accuracies[worst]:.0%} of {comparison['counts'][worst]:,} right in {worst}, "
            f"and {accuracies[best]:.0%} in {best}."
        )
    return sentences


def _of_no_change(results: Results) -> Story:
    sentences = [results["repair"]["reason"], "Your model is left as it is."]
    unseen = [
        f"“{finding.cue}”"
        for finding in conclusion.of_each_cue(results)
        if finding.verdict in FLAGGED and finding.cue not in results["repair"]["against"]
    ]
    if unseen:
        sentences.append(
            f"The images to fit on did not show {first_few(unseen)}, and test images have no say. To work against "
            "that all the same, mark it as a shortcut in the report, and repair with --review."
        )
    return Story(False, "Nothing is clearly better, so no model is written", sentences)


def _of_a_run(results: Results) -> Story:
    chosen = results["refitted_head"]
    refit = results["refit"][chosen]
    rows = []
    if "test" in results["splits"] and "test" in refit:
        worst = "worst group" if results["attributes"] else "worst class"
        for name, key in ((worst, "worst_group"), ("accuracy", "average")):
            rows.append([f"{name} on test", percent(results["splits"]["test"][key]), percent(refit["test"][key])])
    table = Table("Before and after", ["", "trained head", chosen], rows, _cross_validated(results))
    sentence = (
        f"The run's folder has it in refit/{chosen}, and an export gets it. The checks below are of the trained head."
    )
    return Story(True, f"Repaired with a new head: {chosen}", [sentence], table)


def _cross_validated(results: Results) -> list[list[str]]:
    heads = (results["repair"] or {}).get("heads", {})
    if results["refitted_head"] not in heads:
        return []
    sides = heads[TRAINED], heads[results["refitted_head"]]
    measures = {"worst group": "worst_group", "ordinary images": "ordinary"}
    return [[f"{name}, cross-validated", *(percent(side[key]) for side in sides)] for name, key in measures.items()]


def _effect(measured: Mapping[str, Any] | None) -> str:
    if not measured:
        return "not tested"
    verdict = measured["verdict"].replace("_", " ")
    return (
        f"{points_in_a_cell(measured['effect'], measured['interval'])}, {verdict}" if measured["interval"] else verdict
    )
