"""A pilot on the proposing images picks among the candidates. Those are then moved in other images, in rounds."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.annotators.tokens import unit_length
from vitspur.checks import paired
from vitspur.checks.concepts.candidates import Candidate, propose
from vitspur.checks.concepts.discovery import SAME_IMAGES
from vitspur.checks.concepts.edits import Grafter
from vitspur.checks.concepts.halves import Described
from vitspur.checks.context import Context
from vitspur.checks.paired import EditedPairs
from vitspur.stats import grafts
from vitspur.stats.grafts import Grafted
from vitspur.stats.screening import within_classes
from vitspur.stats.shift import LEVEL
from vitspur.stats.verdicts import Verdict

PILOTED = 16  # concepts, and one more for every ten classes
PILOT_PAIRS = 8
TESTED = 5  # concepts, beside the known ones. The first two are the most promising whatever the pilot shows.
ALWAYS_TESTED = 2
SHARES = 3  # of the level, among all the checks' tests
# As shares of the sample. The first round can only clear a concept.
ROUNDS = (0.16, 0.4, 1.0)


@dataclasses.dataclass(frozen=True)
class Experiment:
    candidate: Candidate
    pairs: EditedPairs  # the control is without the concept
    regions: Sequence[np.ndarray]
    grafted: Grafted
    unedited: np.ndarray  # the logits of each pair's original
    verdict: Verdict = "inconclusive"


def run_experiments(context: Context) -> list[Experiment]:
    halves, _, candidates = context.once(propose)
    movable = [candidate for candidate in candidates if candidate.can_be_moved]
    num_known = sum(candidate.known is not None for candidate in movable)
    shortlist = movable[: num_known + min(PILOTED + len(context.classes) // 10, 2 * PILOTED)]
    stock = halves.proving, halves.proposing  # A cue may be common in training, and absent from the judged images.
    grafters = [Grafter(candidate, stock, halves.has_objects, context.materials) for candidate in shortlist]
    recipients = [grafter.recipients(halves.proving, halves.has_objects) for grafter in grafters]
    usable = [place for place, grafter in enumerate(grafters) if grafter.has_donors and recipients[place]]

    def piloted_move(place: int) -> float:
        rows = grafters[place].recipients(halves.proposing, halves.has_objects)[:PILOT_PAIRS]
        if not rows:
            return 0.0
        return _experiment(context, shortlist[place], grafters[place], halves.proposing, rows).grafted.move()[0]

    known = [place for place in usable if place < num_known]
    new = usable[len(known) :]
    others = new[ALWAYS_TESTED:]
    if len(new) > TESTED:
        others.sort(key=piloted_move, reverse=True)
    ranked = [*known, *new[:ALWAYS_TESTED], *others]
    distinct = _distinct([shortlist[place] for place in ranked], halves.proposing)
    chosen = [ranked[place] for place in distinct[: len(known) + TESTED]]
    level = LEVEL * SHARES / context.num_tests / max(len(chosen), 1) / (len(ROUNDS) - 1)
    return [
        _in_rounds(context, shortlist[place], grafters[place], halves.proving, recipients[place], level)
        for place in chosen
    ]


def _distinct(candidates: Sequence[Candidate], described: Described) -> list[int]:
    """Returns the places of those that do not come and go with an earlier one, as the parts of one scene do."""
    kept: dict[int, np.ndarray] = {}
    for place, candidate in enumerate(candidates):
        ranks = unit_length(within_classes(candidate.presence(described)[:, None], described.images.labels)[:, 0])
        if candidate.known or all(ranks @ earlier < SAME_IMAGES for earlier in kept.values()):
            kept[place] = ranks
    return list(kept)


def _in_rounds(
    context: Context, candidate: Candidate, grafter: Grafter, proving: Described, rows: list[int], level: float
) -> Experiment:
    experiment = None
    for share in ROUNDS:
        chosen = rows[: max(round(share * context.settings.sample), 2 * grafts.LEAST_PAIRS)]
        if experiment is None or len(chosen) > len(experiment.regions):
            experiment = _experiment(context, candidate, grafter, proving, chosen, experiment)
        if experiment.grafted.is_futile:
            break
        if share != ROUNDS[0] and experiment.grafted.verdict(level) == "shortcut":
            break
    assert experiment
    verdict = experiment.grafted.verdict(level)
    if verdict == "shortcut" and candidate.where == "on_object":  # Without an object, it may be what the class is.
        verdict = "suspect"
    return dataclasses.replace(experiment, verdict=verdict)


def _experiment(
    context: Context,
    candidate: Candidate,
    grafter: Grafter,
    described: Described,
    rows: Sequence[int],
    earlier: Experiment | None = None,
) -> Experiment:
    without, with_it, donors, controls, regions = grafter.graft(described, rows)
    pairs = paired.predict_both(context, without, with_it, earlier.pairs if earlier else None)
    grafted = Grafted(
        candidate.favoured,
        without.labels,
        pairs.control.logits,
        pairs.edited.logits,
        donors,
        controls,
        pairs.answers.control.units,
        grafts.distance(described.logits, described.images.labels, candidate.favoured),
    )
    return Experiment(candidate, pairs, regions, grafted, described.logits[list(rows)])
