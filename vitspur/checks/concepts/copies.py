"""A repair fits on copies with a pattern pasted into the classes that lack it, and erased from those that have it."""

from vitspur.checks import edits
from vitspur.checks.concepts.candidates import propose
from vitspur.checks.concepts.edits import Grafter
from vitspur.checks.concepts.experiments import run_experiments
from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition
from vitspur.checks.edits import Copies

MOST_COPIES = 2  # of each pattern, times the sample


def grafted_copies(context: Context, pattern: Definition, name: str) -> list[Copies]:
    """Rows are those of the examined images. A pattern that cannot be moved has no copies."""
    halves = context.once(propose).halves
    examined = halves.examined
    # Donors are training images, so that no part of a held-out one gets into the training data.
    training = [row for row, record in enumerate(examined.images.records) if record.split == "train"]
    donors = examined.subset(training) if training else examined
    for candidate in (experiment.candidate for experiment in context.once(run_experiments)):
        if candidate.definition(context, pattern.key) != pattern:
            continue
        grafter = Grafter(candidate, [donors], halves.has_objects, context.materials)
        rows = grafter.recipients(examined, halves.has_objects)[: MOST_COPIES * context.settings.sample]
        if not (grafter.has_donors and rows):
            break
        grafts = grafter.graft(examined, rows)
        versions = zip(rows, grafts.without.edits, grafts.with_it.edits, strict=True)
        is_favoured = candidate.favoured[examined.images.labels]
        against = [without if is_favoured[row] else with_it for row, without, with_it in versions]
        images = edits.edited(examined.images.subset(rows), against, "images with a pattern moved", context.materials)
        return [Copies(f"with {name} moved", rows, images)]
    return []
