"""A model's classes are matched to the data's by name, or by the user's map. A mismatch is refused."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from vitspur.data.formats import rules
from vitspur.data.formats.scores import comparable, for_each_class
from vitspur.errors import InputError, first_few

KEY = "--class-map"
KEEP_OTHERS = "*=*"
LEAVE_OTHERS_OUT = "*="


@dataclasses.dataclass(frozen=True)
class ClassMap:
    classes: tuple[str, ...]  # the data's, and then any that only the model has
    targets: np.ndarray  # for each of the model's classes, its place in `classes`, or -1 if it is left out

    def merge(self, logits: np.ndarray) -> np.ndarray:
        """Returns logits for `classes`. The probabilities of the model's classes that share a name add up."""
        kept = np.flatnonzero(self.targets >= 0)
        order = kept[np.argsort(self.targets[kept], kind="stable")]
        return np.logaddexp.reduceat(
            logits[:, order], self.targets[order].searchsorted(range(len(self.classes))), axis=1
        )

    def notes(self) -> list[str]:
        notes = []
        if left_out := int((self.targets < 0).sum()):
            notes.append(
                f"{left_out:,} of the model's {len(self.targets):,} classes are left out: it chooses among the others."
            )
        if (self.targets >= 0).sum() > len(self.classes):
            notes.append("Where several of its classes have one name, their probabilities add up.")
        return notes


@dataclasses.dataclass(frozen=True)
class OneLabel(ClassMap):
    """Makes a binary model of a multi-label one. The label's outputs have the target 1, and the rest are left out."""

    def merge(self, logits: np.ndarray) -> np.ndarray:
        return for_each_class(logits[:, self.targets == 1].max(axis=1, keepdims=True))

    def notes(self) -> list[str]:
        several = ", by the highest of its outputs" if (self.targets == 1).sum() > 1 else ""
        return [f"It gives each label a probability of its own. This is about {self.classes[1]}{several}."]


def match(
    names: Sequence[str], classes: Sequence[str], text: str, by_number: bool = True, whole: bool = True
) -> ClassMap:
    """Returns the map from a model's `names`. With `whole`, each of the data's classes needs one of them.

    With `by_number`, a rule may name the model's classes by their place, as in `151-268=dog`.
    """
    places = {comparable(name): place for place, name in enumerate(classes)}
    renamed = _renamed(names, text, by_number, places)
    alone = [name for name, new in zip(names, renamed, strict=True) if new is None]
    extra = {comparable(new): new for new in renamed if new and comparable(new) not in places}
    places |= {key: place for place, key in enumerate(extra, start=len(classes))}
    targets = np.array([places[comparable(new)] if new else -1 for new in renamed])
    unmet = [classes[place] for place in np.setdiff1d(range(len(classes)), targets)] if whole else []
    if unmet or alone:
        problems = []
        if unmet:
            problems.append(f"the model has no class {first_few(unmet)}")
        if alone:
            problems.append(f"the data has no class {first_few(alone)}")
        example = f"{KEY}='{alone[0] if alone else names[0]}={(unmet or classes)[0]};...'"
        raise InputError(
            f"The model's classes and the data's do not match: {', and '.join(problems)}. Map the model's to the "
            f"data's, as in {example}. End with *= to leave the rest out, or with *=* to count them as mistakes."
        )
    return ClassMap((*classes, *extra.values()), targets)


def without_data(names: Sequence[str], text: str) -> ClassMap:
    """Returns the map for `predict`, under which a class that no rule meets keeps its name."""
    if not text:
        return ClassMap(tuple(names), np.arange(len(names)))
    renamed = [name if new is None else new for name, new in zip(names, _renamed(names, text, True, {}), strict=True)]
    if not (places := {name: place for place, name in enumerate(dict.fromkeys(filter(None, renamed)))}):
        raise InputError(f"{KEY} leaves out every class.")
    return ClassMap(tuple(places), np.array([places.get(name, -1) for name in renamed]))


def _renamed(names: Sequence[str], text: str, by_number: bool, known: dict[str, int]) -> list[str | None]:
    """Returns each class's name in the data: empty to leave it out, or None if nothing says. A last `*` is the rest."""
    given = rules.renamings(text, KEY)
    rest = given.pop()[1] if given and given[-1][0] == rules.ANYTHING else None
    expanded = []
    for pattern, target in given:
        span = re.fullmatch(r"(\d{1,5})-(\d{1,5})", pattern) if by_number and pattern not in names else None
        numbers = range(int(span[1]), int(span[2]) + 1) if span else ()
        expanded += [(str(number), target) for number in numbers] or [(pattern, target)]
    # A number is a class's name before it is a place.
    by_number &= not any(name.isdecimal() and int(name) != place for place, name in enumerate(names))
    aliases = {f"{name} ({place})": [name, str(place)] if by_number else [name] for place, name in enumerate(names)}
    new_names = rules.renamed(aliases, expanded, KEY)
    renamed = [
        new_names.get(key, name if comparable(name) in known else rest)
        for key, name in zip(aliases, names, strict=True)
    ]
    return [name if new == rules.ANYTHING else new for name, new in zip(names, renamed, strict=True)]
