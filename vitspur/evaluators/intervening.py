"""The evaluators that intervene share one sample, one set of masks and one pass of each edit."""

import re

from vitspur.annotators.objects import ObjectFinder
from vitspur.annotators.words import WordScorer
from vitspur.data.probes import masks
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.evaluators.base import Evaluator, Findings, Options
from vitspur.interventions.investigation import Annotators, Investigation
from vitspur.interventions.subject import Subject
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress

LEAST_IMAGES = 20
MOST_WORDS, LONGEST_WORD = 1000, 200


def annotators_for(dataset: Dataset, options: Options, progress: Progress) -> Annotators:
    """Checks the masks, words and weights that the user named. The published weights are fetched when needed."""
    given = masks.read(options.masks, dataset.source, every_split=True).by_id if options.masks else {}
    words = list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;\n]", options.words)))))
    if words[MOST_WORDS:] or any(word[LONGEST_WORD:] for word in words):
        raise InputError(f"eval.words takes up to {MOST_WORDS:,} words of {LONGEST_WORD} letters, with commas between.")
    fitting = dataset.images("train" if dataset.records("train") else "test")
    objects = ObjectFinder(options.mask_weights, fitting, given, progress)
    scorer = WordScorer(options.word_weights, words, progress)
    for one, named in ((objects, options.mask_weights), (scorer, options.word_weights)):
        _ = named and one.path
    return Annotators(objects, scorer, progress)


def split_of(dataset: Dataset) -> str | None:
    """Returns validation if it can, as it is unseen and yet usually as skewed as training; or else test."""
    enough = (split for split in ("val", "test") if len(dataset.records(split)) >= LEAST_IMAGES)
    return next(enough, None)


class Intervening(Evaluator):
    needs = "other_images"
    _investigation: Investigation | None = None

    def is_asked_for(self) -> bool:
        return self.name in self.options.interventions

    def reason_to_skip(self) -> str | None:
        return None if split_of(self.dataset) else f"there are under {LEAST_IMAGES} validation or test images"

    def read(self, will_run: bool, progress: Progress) -> None:
        self._first = next((one for one in self.earlier.values() if isinstance(one, Intervening)), self)
        if will_run and self._first is self:
            self._annotators = annotators_for(self.dataset, self.options, progress)

    def without_result(self, work: Investigation) -> Findings:
        return Findings(
            {self.name: None}, skipped={self.name: work.skipped[self.name]}, failed=work.failed & {self.name}
        )

    def investigation(self, predictor: Predictor) -> Investigation:
        if not self._first._investigation:
            images = self.dataset.images(split_of(self.dataset) or "")
            subject = Subject(
                predictor, images, predictor.logits(images), self.dataset.source.classes, self.options.sample
            )
            self._first._investigation = Investigation(subject, self._first._annotators)
        return self._first._investigation
