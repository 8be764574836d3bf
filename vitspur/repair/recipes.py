"""Each method that pools training and validation is a recipe: the groups to weigh, and the copies to add."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np

from vitspur.analysis import xrm
from vitspur.analysis.heads import Sample, Standardiser
from vitspur.repair.evidence import Copies, Evidence, Grouping
from vitspur.repair.pool import Recipe

log = logging.getLogger(__name__)

UNLABELLED = ("swap", "transplant", "words", "xrm", "combined")
INTERVENTIONS = {
    "swap": ("background",),
    "transplant": ("properties",),
    "words": ("background", "names"),
    "xrm": (),
    **dict.fromkeys(("combined", "best"), ("background", "properties", "names")),
}
HOW = {
    "ridge_all": "with the given groups weighing the same",
    "swap": "and on copies with another class's background",
    "transplant": "and on copies with the cues that were shown to be shortcuts moved",
    "words": "with the model-labelled groups that words give weighing the same",
    "xrm": "with XRM's model-labelled groups weighing the same",
    "combined": "and on all the edited copies, with the model-labelled groups weighing the same",
}


@dataclasses.dataclass(frozen=True)
class Recipes:
    by_name: dict[str, Recipe]
    copies: Sequence[Copies] = ()
    words: Grouping | None = None
    marked: Grouping | None = None  # by XRM
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)


def without_labels(method: str, originals: Sample, gather: Callable[[], Evidence], seed: int) -> Recipes:
    """Returns the recipes of one method, or for `best` all that there is evidence for."""
    every = method in ("best", "combined")
    swapped, transplanted, words, marked, skipped = list[Copies](), list[Copies](), None, None, {}
    if method != "xrm":
        evidence = gather()
        swapped = evidence.swapped(only_if_proven=every) if every or method == "swap" else []
        transplanted = evidence.transplanted() if every or method == "transplant" else []
        words, skipped = evidence.from_words() if every or method == "words" else None, evidence.skipped
    if every or method == "xrm":
        marked = by_xrm(originals, seed)
    copies = [*swapped, *transplanted]
    recipes = {
        "swap": swapped and Recipe(copies=swapped),
        "transplant": transplanted and Recipe(copies=transplanted),
        "words": words and Recipe(words),
        "xrm": marked and Recipe(marked),
        "combined": every and (copies or method == "combined") and Recipe(words or marked, copies),
    }
    wanted = {name: one for name, one in recipes.items() if isinstance(one, Recipe) and method in (name, "best")}
    for name, reason in skipped.items():
        log.info("Repair by %s: skipped, as %s.", name, reason)
    return Recipes(wanted, copies, words, marked, skipped)


def by_xrm(sample: Sample, seed: int) -> Grouping:
    against = xrm.marked(Standardiser.of(sample.features)(sample.features), sample.labels, seed)
    return Grouping(("usual", "unusual"), against.astype(np.int64))
