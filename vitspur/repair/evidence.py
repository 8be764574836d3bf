"""A repair without labels has two things to go on: edited copies of the images, and groups that words tell apart."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vitspur.analysis import naming
from vitspur.annotators.fetching import UnavailableError
from vitspur.data import splitting
from vitspur.data.edits import swapping
from vitspur.data.image_sets import ImageSet
from vitspur.interventions.investigation import Investigation
from vitspur.interventions.properties import Cue
from vitspur.interventions.subject import labels_of

# Between the two sides of a word, in deviations. A word that only describes the objects has no gap between its sides.
LEAST_SEPARATION = 3.0


@dataclasses.dataclass(frozen=True)
class Copies:
    name: str  # follows a class's name
    rows: Sequence[int]  # of the originals
    images: ImageSet


@dataclasses.dataclass(frozen=True)
class Grouping:
    names: Sequence[str]
    codes: np.ndarray  # -1 where an image has no group


class Evidence:
    """Makes each kind on request, for a sample of `images`. `skipped` has the reason for each that there is none of."""

    def __init__(self, work: Investigation, images: ImageSet, size: int) -> None:
        self._work, self._count, self.skipped = work, len(images.records), dict[str, str]()
        self._rows = np.array(splitting.even_sample(images.records, size))
        self._sample = images.subset(self._rows.tolist())

    def swapped(self, only_if_proven: bool) -> list[Copies]:
        work = self._work
        if not work.swaps:
            self.skipped["swap"] = work.skipped["background"]
        elif only_if_proven and work.swaps.verdict != "shortcut":
            self.skipped["swap"] = "swapped backgrounds showed no shortcut"
        else:
            try:
                masked = work.annotators.objects.masked(self._sample)
            except UnavailableError as error:
                self.skipped["swap"] = str(error)
                return []
            donors = swapping.donors(masked.cutouts.images.records, same_class=False)
            if rows := np.flatnonzero(donors >= 0).tolist():
                images = masked.cutouts.swapped(rows, donors[rows].tolist(), "swapped images to fit on")
                return [Copies("on another class's background", self._rows[masked.rows][rows].tolist(), images)]
            self.skipped["swap"] = masked.failure or "too few images of two classes have a mask"
        return []

    def transplanted(self) -> list[Copies]:
        """Returns copies with each cue moved against the class, and with all of them moved at once."""
        moves = [(cue, cue.favours) for cue in self._work.cues if cue.verdict == "shortcut"]
        if not moves:
            self.skipped["transplant"] = "no mark or image property was shown to be a shortcut"
            return []
        # A head that loses one cue turns to the next that the data offers.
        offered = (cue for cue in self._work.cues if cue.offered and cue.is_high)
        moves += [(cue, cue.label) for cue in offered if cue.verdict in ("inconclusive", "harder")]
        found: dict[tuple[object, ...], Copies] = {}
        for chosen in [*([one] for one in moves), moves]:
            favoured = labels_of(self._sample)[:, None] == [label for _, label in chosen]
            for pattern in np.unique(favoured, axis=0):
                rows = np.flatnonzero((favoured == pattern).all(axis=1)).tolist()
                steps = [
                    (cue, not has) for (cue, _), has in zip(chosen, pattern, strict=True) if not (has and cue.one_way)
                ]
                if steps:
                    copies = self._moved(rows, steps)
                    found.setdefault((copies.name, *copies.rows), copies)
        return list(found.values())

    def _moved(self, rows: list[int], steps: Sequence[tuple[Cue, bool]]) -> Copies:
        images, names = self._sample.subset(rows), []
        for cue, high in steps:
            assert cue.move
            images, words = cue.move(images, high), cue.high if high else cue.low
            names.append(words.replace("the mark", f"the {cue.name}") if "mark" in words else f"made {words}")
        return Copies(" and ".join(names), self._rows[rows].tolist(), images)

    def from_words(self) -> Grouping | None:
        """Returns the groups of the question whose word parts the images most cleanly."""
        work, groupings = self._work, []
        try:
            for answers in work.answers or []:
                # The strongest come first, and serve the classes that have no word of their own.
                words = [word for word in answers.of_classes() if word.offered]
                if words and naming.sides(answers.logits @ words[0].contrast)[1] >= LEAST_SEPARATION:
                    logits = work.annotators.words.logits(self._sample, answers.question)
                    groupings.append(self._by_words(logits, words, answers.words))
        except UnavailableError as error:
            work.skipped["names"] = str(error)
        if not groupings:
            self.skipped["words"] = work.skipped.get(
                "names", "no word both goes with a class and parts the images cleanly"
            )
        return max(groupings, key=lambda pair: pair[0], default=(0, None))[1]

    def _by_words(
        self, logits: np.ndarray, words: Sequence[naming.Word], names: Sequence[str]
    ) -> tuple[float, Grouping]:
        labels, codes = labels_of(self._sample), np.full(self._count, -1)
        own, values = {word.label: word for word in words}, dict[str, int]()
        for label in np.unique(labels).tolist():
            word = own.get(label, words[0])
            both = [values.setdefault(one, len(values)) for one in (f"not {names[word.index]}", names[word.index])]
            has_it = naming.sides(logits @ word.contrast)[0]
            codes[self._rows[labels == label]] = np.array(both)[has_it[labels == label].astype(int)]
        return naming.sides(logits @ words[0].contrast)[1], Grouping(list(values), codes)
