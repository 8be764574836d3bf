"""A repair finds its cues on the training and validation images, so that the test images have no say in it."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from vitspur.checks import conclusion
from vitspur.checks.base import Outcome
from vitspur.checks.concepts.candidates import propose
from vitspur.checks.context import Context
from vitspur.checks.definitions import BACKGROUND, Definition, KnownCue
from vitspur.checks.findings import Finding
from vitspur.checks.listing import EDITING_CHECKS
from vitspur.data import splitting
from vitspur.data.image_sets import ImageSet
from vitspur.stats import screening
from vitspur.stats.scored import units_of
from vitspur.stats.verdicts import FLAGGED

CHECKS = [check for check in EDITING_CHECKS if check.name != "occlusion"]
COMPANIONS = screening.Thresholds(auroc=0.55, correlation=1.0)
LIKE_AN_EXPECTED_CUE = 0.5  # a correlation


@dataclasses.dataclass(frozen=True)
class Search:
    context: Context  # whose examined images are the sample
    rows: list[int]  # of the sample, among all the images
    cues: Sequence[KnownCue]  # to repair
    presence: Mapping[str, np.ndarray]  # of those that can be measured, in the sample
    companions: Sequence[np.ndarray]  # the presence of further patterns that go with a class
    ran: Container[str]  # the checks' names
    failures: Mapping[str, str]  # the reason for each check that did not run, though it was asked for


def search(
    context: Context,
    images: ImageSet,
    logits_of: Callable[[ImageSet], np.ndarray],
    sample_size: int,
    flagged: Sequence[KnownCue] = (),
) -> Search:
    """`logits_of` is asked about a subset of the images. The `flagged` cues are repaired whatever they show here."""
    rows = _sample(images, sample_size)
    sample = images.subset(rows)
    context = context.knowing(flagged).editing(sample, logits_of(sample))
    outcomes = {check.name: check.why_not(context) or check.run(context) for check in CHECKS}
    records: dict[str, Any] = {name: outcome.record for name, outcome in outcomes.items()}
    records["known_cues"] = [cue.stored() for cue in context.known_cues]

    marked = [cue for cue in context.known_cues if cue.decision == "shortcut"]
    cues = {cue.definition: cue for cue in (*marked, *flagged) if cue.definition.kind != "attribute"}
    for finding in conclusion.of_each_cue(records):
        if finding.definition and _needs_repair(finding):
            cues.setdefault(finding.definition, KnownCue(finding.definition, finding.cue))
    measured = _presence(outcomes, records)
    presence = {name: values for (definition, name), values in measured.items() if definition in cues}
    expected = [values for (definition, _), values in measured.items() if context.decision(definition) == "expected"]
    ran = [name for name, outcome in outcomes.items() if outcome.status == "ran"]
    companions = _companions(context, list(cues), expected) if "concepts" in ran else []
    failures = {name: outcome.reason for name, outcome in outcomes.items() if outcome.reason}
    return Search(context, rows, list(cues.values()), presence, companions, ran, failures)


def _sample(images: ImageSet, size: int) -> list[int]:
    """Begins with validation, which the model has not learnt, but leaves half of the room to training."""
    order = splitting.even_sample(images.records, len(images.records))
    val = [row for row in order if images.records[row].split != "train"]
    train = [row for row in order if images.records[row].split == "train"]
    return [*val[: size // 2], *train, *val[size // 2 :]][:size]


def _needs_repair(finding: Finding) -> bool:
    """A word is inconclusive if it describes a whole class but for a few images. Those can still judge a repair."""
    is_a_word = finding.definition is not None and finding.definition.kind == "word"
    return finding.verdict in FLAGGED or (is_a_word and finding.verdict == "inconclusive")


def _presence(outcomes: Mapping[str, Outcome], records: Mapping[str, Any]) -> dict[tuple[Definition, str], np.ndarray]:
    """Leaves out the model's own score for the background: groups by that would favour any other model."""
    measured = {}
    for check in (check for check in CHECKS if check.record_in(records)):
        for finding in check.findings(records):
            values = outcomes[check.name].presence.get((finding.cue, finding.class_name or ""))
            if values is None or np.isnan(values).any() or not finding.definition:
                continue
            if finding.definition != BACKGROUND or finding.describes:
                measured[finding.definition, finding.cue] = values
    return measured


def _companions(context: Context, cues: Sequence[Definition], expected: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A head that loses one cue beside the object turns to the next, so all that go with a class are balanced."""
    halves, _, candidates = context.once(propose)
    beside = [candidate for candidate in candidates if candidate.where == "off_object"]
    is_flagged = any(candidate.definition(context).centres == cue.centres for candidate in beside for cue in cues)
    if not beside or not (is_flagged or BACKGROUND in cues) or context.decision(BACKGROUND) == "expected":
        return []
    examined = halves.examined
    presence = np.column_stack([candidate.presence(examined) for candidate in beside])
    units = units_of(examined.images.records)
    links = screening.links(presence, examined.images.labels, examined.logits, units, COMPANIONS)
    linked = presence.T[links.with_class.any(axis=1)]
    return [
        values
        for values in linked
        if all(abs(np.corrcoef(values, other)[0, 1]) < LIKE_AN_EXPECTED_CUE for other in expected)
    ]
