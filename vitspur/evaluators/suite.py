"""The suite decides which evaluators apply, and runs them in the order of the report."""

import collections
from collections.abc import Iterable, Mapping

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
        self.fingerprints: dict[str, str] = {}
        for kind in EVALUATORS:
            evaluator = self.all[kind.name] = kind(dataset, options, dict(self.evaluators))
            if evaluator.is_asked_for() and (reason := reason_to_skip(evaluator, lacks)):
                self.skipped[kind.name] = reason
            elif evaluator.is_asked_for():
                self.evaluators[kind.name] = evaluator
            evaluator.read(kind.name in self.evaluators, progress)
            self.skipped |= evaluator.skipped
            self.fingerprints |= evaluator.fingerprints

    def announce(self, predictor: Predictor) -> None:
        for evaluator in self.evaluators.values():
            evaluator.announce(predictor)

    def evaluate(self, predictor: Predictor, folder: Location) -> Findings:
        """Returns all the findings as one, with null for what did not run. Raw arrays go into `folder`."""
        self.announce(predictor)
        stored, merged = ArrayFolder(folder, predictor.fingerprint()), Findings(dict.fromkeys(self.all))
        for name, evaluator in self.evaluators.items():
            found = evaluator.evaluate(predictor, stored)
            merged.results |= found.results
            merged.about |= {name: found.about} if found.about else {}
            merged.figures |= found.figures
            merged.galleries |= {key: gallery for key, gallery in found.galleries.items() if gallery.tiles}
            merged.files |= found.files
            merged.drafts |= found.drafts
            merged.skipped |= found.skipped
        conclusion.conclude(merged)
        merged.results |= {"analyses": merged.about, "skipped": self.skipped | merged.skipped}
        return merged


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
    titles = {kind.name: kind.title for kind in EVALUATORS} | {rollout.ON_OBJECT: rollout.ON_OBJECT_TITLE}
    by_reason = collections.defaultdict(list)
    for name, reason in results.get("skipped", {}).items():
        # The interventions come and go together, and would else take four lines to say so.
        by_reason[reason, "" if name in INTERVENTIONS else name].append(titles[name])
    return [f"{'; '.join(listed)}: skipped, as {reason}." for (reason, _), listed in by_reason.items()]


def scalars(results: Results) -> dict[str, float]:
    """Returns the analyses' and the refits' shares for TensorBoard, less those of single groups."""
    found = flatten({name: results.get(name) or {} for name in (*(kind.name for kind in EVALUATORS[1:]), "refit")})
    return {
        key.replace(".", "/"): value
        for key, value in found.items()
        if isinstance(value, float)
        and not any(part in key for part in (".groups.", ".classes.", ".settings.", ".threshold"))
    }


def picture_names() -> Iterable[str]:
    return (name for kind in EVALUATORS for name in kind.pictures)
