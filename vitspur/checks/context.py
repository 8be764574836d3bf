"""The context holds all that a check may use: the data, the classifier, the annotators and the settings."""

import copy
import dataclasses
import logging
import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from vitspur.annotators.objects import FITTED_ON, ObjectFinder
from vitspur.annotators.tokens import PatchReader
from vitspur.annotators.words import WordScorer
from vitspur.buckets import Location
from vitspur.checks.definitions import Decision, Definition, KnownCue
from vitspur.checks.edits import Materials
from vitspur.classifiers.base import Classifier, Lacks
from vitspur.data import image_sets, masks, splitting
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record
from vitspur.data.store import Dataset
from vitspur.errors import InputError
from vitspur.progress import Progress
from vitspur.results.arrays import ArrayFolder

log = logging.getLogger(__name__)

Result = TypeVar("Result")

LEAST_TO_EDIT = 20  # images
# With many classes the sample grows to give each this many images, up to a limit.
LEAST_A_CLASS = 4
LARGEST_SAMPLE = 2000
EXAMINED = 3  # times the sample
LEAST_NAMED = 100
MOST_WORDS = 1000
LONGEST_WORD = 200


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each field but the last is the config key of that name, under `eval.` or `data.`."""

    splits: Sequence[str]
    analyses: Sequence[str]
    attention_distances: Sequence[int]
    attention_metric: str
    recolourings: int
    feature_bank: int
    slices: str
    positive_class: str
    threshold: float
    pairs: str
    ood: str
    masks: str
    correct_labels: bool
    seed: int
    interventions: Sequence[str]
    sample: int
    words: str
    mask_weights: str
    word_weights: str
    masks_of_every_split: bool  # whether anything uses the masks of other images than the test split's


class Annotators(NamedTuple):
    patches: PatchReader
    objects: ObjectFinder
    words: WordScorer


class Context:
    """It is made before there is a classifier, so that bad input is refused before any training."""

    # These two come from `with_classifier`.
    classifier: Classifier
    _array_folder: Location | None

    def __init__(self, dataset: Dataset, settings: Settings, lacks: Lacks, num_tests: int, progress: Progress) -> None:
        self.dataset = dataset
        self.classes = dataset.source.classes
        self.settings = settings
        self.lacks = lacks  # what the classifier will lack, or is not to be asked for
        self._num_tests = num_tests
        self.num_tasks = 1  # the labels of a multi-label model, which share the chance of a false verdict
        self.progress = progress
        self.materials = Materials()
        # An audit's dataset has only the judged images. These are its training rows, which nothing has read yet.
        self.training_rows: Sequence[Record] = ()
        self.known_cues: Sequence[KnownCue] = ()
        self.fingerprints: dict[str, str] = {}  # of the files that have been read, by config key
        self._inputs: dict[Callable[[Any], Any], Any] = {}
        self._work: dict[Callable[[Any], Any], Any] = {}
        self._examines_all = False

    @property
    def num_tests(self) -> int:
        """Returns how many all the interventions together may make."""
        return self._num_tests * self.num_tasks

    def with_classifier(self, classifier: Classifier, array_folder: Location | None = None) -> Self:
        other = copy.copy(self)
        other.classifier = classifier
        other._array_folder = array_folder
        other._work = {}
        return other

    def with_dataset(self, dataset: Dataset) -> Self:
        """Returns a context for other rows of the same data. Only the annotators' networks are shared."""
        other = copy.copy(self)
        other.dataset = dataset
        other._inputs = {_make_networks: self.read(_make_networks)}
        other._work = {}
        return other

    def editing(self, images: ImageSet, logits: np.ndarray) -> Self:
        """Returns a context that examines all these images, and edits them in their order. `logits` are theirs."""
        other = copy.copy(self)
        other._work = {_originals: (images, logits), _sampling_order: list(range(len(logits)))}
        other._examines_all = True
        return other

    def knowing(self, cues: Iterable[KnownCue]) -> Self:
        """Returns a context that tests these cues too. One that it knows already keeps its name and its decision."""
        other = copy.copy(self)
        new = {cue.definition: cue for cue in cues if not self.known(cue.definition)}
        other.known_cues = [*self.known_cues, *new.values()]
        other._work = {}
        return other

    def known(self, definition: Definition) -> KnownCue | None:
        return next((cue for cue in self.known_cues if cue.definition == definition), None)

    def decision(self, definition: Definition) -> Decision | None:
        cue = self.known(definition)
        return cue.decision if cue else None

    def read(self, reader: Callable[["Context"], Result]) -> Result:
        """Returns an input, which is read only once whatever the classifier."""
        if reader not in self._inputs:
            self._inputs[reader] = reader(self)
        return self._inputs[reader]

    def once(self, work: Callable[["Context"], Result]) -> Result:
        """Returns the result of work that several checks, or a check and a repair, share."""
        if work not in self._work:
            self._work[work] = work(self)
        return self._work[work]

    @property
    def arrays(self) -> ArrayFolder:
        """Returns the folder that keeps raw arrays, for the user and for the next evaluation."""
        return self.once(_open_array_folder)

    @property
    def masks(self) -> masks.Masks | None:
        """Returns the user's masks."""
        return self.read(_read_masks)

    @property
    def annotators(self) -> Annotators:
        return self.read(make_annotators)

    @property
    def split_to_edit(self) -> str | None:
        """Returns validation if it can, as it is unseen and yet usually as skewed as training; or else test."""
        large_enough = (split for split in ("val", "test") if len(self.dataset.records(split)) >= LEAST_TO_EDIT)
        return next(large_enough, None)

    @property
    def has_images_to_edit(self) -> bool:
        return self._examines_all or self.split_to_edit is not None

    def sample(self, count: int) -> tuple[ImageSet, np.ndarray]:
        """Returns images to edit, with their logits. They are as even over the classes as can be.

        A smaller sample is the start of a larger one.
        """
        images, logits = self.once(_originals)
        rows = self.once(_sampling_order)[:count]
        return images.subset(rows), logits[rows]

    @property
    def sample_size(self) -> int:
        """Returns how many images an edit is first tried on."""
        return max(self.settings.sample, min(LEAST_A_CLASS * self._num_classes, LARGEST_SAMPLE))

    @property
    def num_examined(self) -> int:
        """Returns how many images the cues are measured on, as measuring costs less than editing."""
        return max(EXAMINED * self.settings.sample, min(EXAMINED * self.sample_size, 2 * LARGEST_SAMPLE))

    @property
    def num_named(self) -> int:
        """Returns how many images are scored against the vocabulary, which costs most."""
        return max(self.settings.sample // 2, min(self.settings.sample, LEAST_NAMED))

    def all_images(self) -> tuple[ImageSet, np.ndarray]:
        """Returns every image that a sample could have, in the order in which it takes them."""
        return self.sample(len(self.once(_sampling_order)))

    def examined(self) -> tuple[ImageSet, np.ndarray]:
        return self.all_images() if self._examines_all else self.sample(self.num_examined)

    def training_sample(self, count: int, among: Container[str] | None = None) -> ImageSet:
        """Returns training images, if need be only `among` some ids. It has none if an audit cannot read them."""
        records = self.dataset.records("train") or self.training_rows
        eligible = [row for row, record in enumerate(records) if among is None or record.id in among]
        rows = [eligible[place] for place in splitting.even_sample([records[row] for row in eligible], count)]
        if self.dataset.records("train"):
            return self.dataset.images("train").subset(rows)
        chosen = [records[row] for row in rows]
        try:
            depth = self.dataset.source.bit_depth
            return image_sets.checked(
                chosen, "data.source", self.progress, "training images", depth, infers_depth=False
            )
        except InputError:  # An audit judges other rows, and must not depend on these.
            log.warning("Some training images cannot be read, so the audit uses none of them.")
            return ImageSet([], [])

    @property
    def _num_classes(self) -> int:
        return len(np.unique(self.once(_originals)[0].labels))


def make_annotators(context: Context) -> Annotators:
    """Checks the masks, words and weights that the user named. The published weights are fetched when needed."""
    given = context.masks.by_id if context.masks else {}
    reader, scorer = context.read(_make_networks)
    split = next((split for split in ("train", "test") if context.dataset.records(split)), "val")
    teaching = _with_masks(context, given) if given else None
    return Annotators(reader, ObjectFinder(reader, context.dataset.images(split), given, teaching), scorer)


def _make_networks(context: Context) -> tuple[PatchReader, WordScorer]:
    settings = context.settings
    words = list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;\n]", settings.words)))))
    if len(words) > MOST_WORDS or any(len(word) > LONGEST_WORD for word in words):
        raise InputError(f"eval.words takes up to {MOST_WORDS:,} words of {LONGEST_WORD} letters, with commas between.")
    reader = PatchReader(settings.mask_weights, context.progress)
    return reader, WordScorer(settings.word_weights, words, context.progress)


def _with_masks(context: Context, given: Container[str]) -> ImageSet:
    """Returns some of the images that the user has masked, from whichever splits they are in."""
    chosen = context.training_sample(FITTED_ON, given)
    for split in SPLITS[1:]:
        records = context.dataset.records(split)
        rows = [row for row, record in enumerate(records) if record.id in given]
        if rows := rows[: FITTED_ON - len(chosen.records)]:
            chosen = image_sets.joined(chosen, context.dataset.images(split).subset(rows), "masked images")
    return chosen


def _read_masks(context: Context) -> masks.Masks | None:
    if not context.settings.masks:
        return None
    source = context.dataset.source
    if context.settings.masks_of_every_split:
        by_id = {record.id: record for record in (*context.training_rows, *source.records)}
        source = dataclasses.replace(source, records=list(by_id.values()))
    given = masks.read(context.settings.masks, source, context.settings.masks_of_every_split)
    context.fingerprints[masks.KEY] = given.fingerprint
    return given


def _open_array_folder(context: Context) -> ArrayFolder:
    assert context._array_folder, "only a check that runs stores arrays"
    return ArrayFolder(context._array_folder, context.classifier.fingerprint())


def _originals(context: Context) -> tuple[ImageSet, np.ndarray]:
    assert context.split_to_edit, "an intervention runs only with enough images"
    images = context.dataset.images(context.split_to_edit)
    return images, context.classifier.logits(images)


def _sampling_order(context: Context) -> list[int]:
    images, _ = context.once(_originals)
    return splitting.even_sample(images.records, len(images.records))
