"""The suite decides which evaluators apply, and runs them in the order of the report."""

import collections
from collections.abc import Container, Iterable, Mapping

from vitspur.analysis import verdict
from vitspur.buckets import Location
from vitspur.config import ANALYSES, INTERVENTIONS, flatten
from vitspur.data.store import Dataset
from vitspur.evaluators import (
    background,
    conclusion,
    consistency,
    groups,
    masked_attention,
    names,
    occlusion,
    ood,
    properties,
    rollout,
    slices,
)
from vitspur.evaluators.base import Evaluator, Findings, Options, Results
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress, silent
from vitspur.report.sections import Section
from vitspur.workdir.arrays import ArrayFolder

EVALUATORS: list[type[Evaluator]] = [
    groups.GroupAccuracy,
    background.Background,
    properties.Properties,
    names.Names,
    occlusion.Occlusion,
    consistency.Consistency,
    masked_attention.MaskedAttention,
    rollout.Rollout,
    ood.OodDetection,
    slices.Slices,
]


class Suite:
    """Making one reads and checks every evaluator's inputs, for a predictor that `lacks` these abilities."""

    def __init__(
        self, dataset: Dataset, options: Options, lacks: Mapping[str, str], progress: Progress = silent
    ) -> None:
        self.evaluators: dict[str, Evaluator] = {}  # those that will run
        self.all: dict[str, Evaluator] = {}
        self.skipped: dict[str, str] = {}
        self.failed: set[str] = set()
        self.fingerprints: dict[str, str] = {}
        for kind in EVALUATORS:
            evaluator = self.all[kind.name] = kind(dataset, options, dict(self.evaluators))
            if evaluator.is_asked_for() and (reason := reason_to_skip(evaluator, lacks)):
                self.skipped[kind.name] = reason
                if kind.name in INTERVENTIONS and kind.needs not in lacks:  # There are too few images.
                    self.failed.add(kind.name)
            elif evaluator.is_asked_for():
                self.evaluators[kind.name] = evaluator
            evaluator.read(kind.name in self.evaluators, progress)
            self.skipped |= evaluator.skipped
            self.fingerprints |= evaluator.fingerprints

    def announce(self, predictor: Predictor) -> None:
        for evaluator in self.evaluators.values():
            evaluator.announce(predictor)

    def evaluate(self, predictor: Predictor, folder: Location, earlier: Results | None = None) -> Findings:
        """Returns all the findings as one. Raw arrays go into `folder`.

        What did not run is null, unless the `earlier` results of the same model have it.
        """
        self.announce(predictor)
        stored, merged = ArrayFolder(folder, predictor.fingerprint()), Findings(dict.fromkeys(self.all))
        merged.skipped |= self.skipped
        merged.failed |= self.failed
        for name, evaluator in self.evaluators.items():
            found = evaluator.evaluate(predictor, stored)
            merged.results |= found.results
            merged.about |= {name: found.about} if found.about else {}
            merged.figures |= found.figures
            merged.galleries |= {key: gallery for key, gallery in found.galleries.items() if gallery.tiles}
            merged.files |= found.files
            merged.drafts |= found.drafts
            merged.skipped |= found.skipped
            merged.failed |= found.failed
        _keep_earlier(merged, earlier or {})
        merged.unanswered = merged.failed | {name for name in self.evaluators if not merged.results[name]}
        merged.results |= {"analyses": merged.about, "skipped": merged.skipped, "checks": _checks(merged)}
        conclusion.conclude(merged)
        return merged


def _keep_earlier(found: Findings, earlier: Results) -> None:
    """Takes over the results that were not computed again."""
    found.kept = [kind.name for kind in EVALUATORS[1:] if earlier.get(kind.name) and not found.results[kind.name]]
    if "background" in found.kept and earlier.get("names") and "names" not in found.kept:
        found.kept.append("names")  # Without swaps, the new ones are untested.
        found.galleries.pop("names", None)
        found.files.pop("analyses/words.csv", None)
    for name in found.kept:
        found.results[name] = earlier[name]
        found.skipped.pop(name, None)
        found.failed.discard(name)
        if name in earlier.get("analyses", {}):
            found.about[name] = earlier["analyses"][name]


def _checks(found: Findings) -> list[dict[str, str | None]]:
    """Lists every check, with whether it ran, failed or was skipped."""
    results = found.results
    verdicts = {
        "splits": results["verdict"] if results["attributes"] else None,
        "background": (results["background"] or {}).get("verdict"),
        "properties": _strongest((results["properties"] or {}).get("measured", [])),
        "names": _strongest((results["names"] or {}).get("found", [])),
    }
    checks = []
    for name in (kind.name for kind in EVALUATORS):
        if results[name]:
            status, reason = "ran", "It is kept from an earlier evaluation." if name in found.kept else None
        else:
            status = "failed" if name in found.failed else "skipped"
            reason = f"Not run, as {found.skipped.get(name, 'it was not asked for')}."
        shown = "groups" if name == "splits" else name
        checks.append({"name": shown, "status": status, "reason": reason, "verdict": verdicts.get(name)})
    return checks


def _strongest(cues: Iterable[Results]) -> str | None:
    given = [cue["verdict"] for cue in cues if cue["verdict"]]
    return verdict.strongest(given) if given else None


def reason_to_skip(evaluator: Evaluator, lacks: Mapping[str, str]) -> str | None:
    if evaluator.needs in lacks:
        return lacks[evaluator.needs]
    if evaluator.name in ANALYSES and evaluator.name not in evaluator.options.analyses:
        return "it is not in eval.analyses"
    return evaluator.reason_to_skip()


def analyses(results: Results) -> list[Section]:
    """Returns the sections of the evaluators that ran, less the groups', which the page and the terminal lead with."""
    return [section for kind in EVALUATORS[1:] if results.get(kind.name) for section in kind.sections(results)]


def skipped(results: Results) -> list[str]:
    """Returns a sentence for each reason why checks did not run, the failures first."""
    titles = {kind.name: kind.title for kind in EVALUATORS} | {rollout.ON_OBJECT: rollout.ON_OBJECT_TITLE}
    statuses = {check["name"]: check["status"] for check in results.get("checks", [])}
    by_reason = collections.defaultdict(list)
    for name, reason in results.get("skipped", {}).items():
        by_reason["failed" if statuses.get(name) == "failed" else "skipped", reason].append(titles[name])
    in_order = sorted(by_reason.items(), key=lambda item: item[0][0])
    return [f"{'; '.join(listed)}: {status}, as {reason}." for (status, reason), listed in in_order]


def not_checked(results: Results) -> list[str]:
    """Returns the same for a first screen: in full for the interventions, and the analyses by their titles."""
    reasons = results.get("skipped", {})
    sentences = skipped({**results, "skipped": {name: reasons[name] for name in INTERVENTIONS if name in reasons}})
    others = [kind.title for kind in EVALUATORS if kind.name in reasons and kind.name not in INTERVENTIONS]
    if others:
        sentences.append(f"Skipped, for the reasons at the end of the report: {'; '.join(others)}.")
    if "audit" in results:
        idle = [name for name in INTERVENTIONS if name not in reasons and not results.get(name)]
        unasked = [kind.title for kind in EVALUATORS if kind.name in idle]
        if unasked:
            sentences.append(f"{'; '.join(unasked)}: skipped, as eval.interventions leaves that out.")
    return sentences


def scalars(results: Results) -> dict[str, float]:
    """Returns the analyses' and the refits' shares for TensorBoard, less those of single groups."""
    found = flatten({name: results.get(name) or {} for name in (*(kind.name for kind in EVALUATORS[1:]), "refit")})
    return {
        key.replace(".", "/"): value
        for key, value in found.items()
        if isinstance(value, float)
        and not any(part in key for part in (".groups.", ".classes.", ".settings.", ".threshold"))
    }


def picture_names(checks: Container[str] | None = None) -> list[str]:
    return [name for kind in EVALUATORS if checks is None or kind.name in checks for name in kind.pictures]
