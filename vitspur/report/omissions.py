"""The page and the terminal say which checks did not run, and why."""

import collections
from collections.abc import Mapping

from vitspur.checks.base import Results
from vitspur.checks.listing import CHECKS, EDITING_CHECKS

HOW_TO_INTERVENE = (
    "To test the background, marks, blur and the like with no labels, give this run to vitspur eval with "
    f"--config.eval.interventions={','.join(check.name for check in EDITING_CHECKS)}."
)


def in_full(results: Results) -> list[str]:
    """Returns a sentence for each reason, the failures first."""
    return by_reason(results["skipped"], results)


def in_brief(results: Results) -> list[str]:
    """Returns the same for one screen: in full for the interventions, and the analyses by their titles."""
    reasons = results["skipped"]
    sentences = by_reason(
        {check.name: reasons[check.name] for check in EDITING_CHECKS if check.name in reasons}, results
    )
    if analyses := [check.title for check in CHECKS if check.name in reasons and check not in EDITING_CHECKS]:
        sentences.append(f"Skipped, for the reasons in the report: {'; '.join(analyses)}.")
    left_out = [check.title for check in EDITING_CHECKS if check.name not in reasons and not check.record_in(results)]
    if left_out and "audit" in results:
        sentences.append(f"{'; '.join(left_out)}: skipped, as eval.interventions leaves that out.")
    return sentences


def of_parts(results: Results) -> list[str]:
    """Returns the same for what a check that ran has left out."""
    parts = {name for check in CHECKS for name in check.parts}
    return by_reason({name: reason for name, reason in results["skipped"].items() if name in parts}, results)


def failures(results: Results) -> list[str]:
    failed = [check["name"] for check in results["checks"] if check["status"] == "failed"]
    return by_reason({name: results["skipped"][name] for name in failed}, results)


def could_intervene(results: Results) -> bool:
    """Tells a run that has had no intervention, which an audit gets by default."""
    return "audit" not in results and not any(check.record_in(results) for check in EDITING_CHECKS)


def by_reason(reasons: Mapping[str, str], results: Results) -> list[str]:
    titles = {name: title for check in CHECKS for name, title in {check.name: check.title, **check.parts}.items()}
    failed = {check["name"] for check in results["checks"] if check["status"] == "failed"}
    grouped = collections.defaultdict(list)
    for name in sorted(reasons, key=lambda name: name not in failed):
        grouped["failed" if name in failed else "skipped", reasons[name]].append(titles[name])
    return [f"{'; '.join(listed)}: {status}, as {reason}." for (status, reason), listed in grouped.items()]
