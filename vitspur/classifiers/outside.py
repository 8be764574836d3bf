"""A model from elsewhere is a function from prepared images to scores, with a card that says how to read them."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from vitspur import cache, threads
from vitspur.classifiers import class_order, imagenet
from vitspur.classifiers.base import Ability, AttentionMask, Classifier, Outputs
from vitspur.classifiers.cards import Card, numbered
from vitspur.classifiers.last_layer import LastLayer, NoLastLayerError, Origin, Tap
from vitspur.classifiers.outputs import UNCLEAR, NotProbabilitiesError, OutputReader
from vitspur.data.formats import class_map
from vitspur.data.formats import images as image_files
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Source
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress, silent

BATCH_SIZE = 32
BATCH_PIXELS = 50_000_000  # A batch of large photographs is cut short.
NEEDS_A_NETWORK: tuple[Ability, ...] = ("features", "attention", "masking")


@dataclasses.dataclass(frozen=True)
class Execution:
    """Says how to run a model. The first two apply only in JAX."""

    precision: str = "float32"
    batch_size: int = 0  # 0 for as many as fit
    progress: Progress = silent


class OutsideModel(Classifier):
    """`function` takes a list of what `prepare` makes of Pillow RGB images, and returns logits or probabilities."""

    def __init__(
        self,
        card: Card,
        function: Callable[[list[Any]], ArrayLike],
        prepare: Callable[[Image.Image], Any] = lambda image: image,
    ) -> None:
        super().__init__(dict.fromkeys(NEEDS_A_NETWORK, f"{card.name} gives only its scores"))
        self.name = card.name
        self.card = card
        self.prepare = prepare
        self.execution = Execution()
        self.origin: Origin | None = None
        self.tap: Tap | None = None
        self.class_map: class_map.ClassMap | None = None
        self._function = function
        self._refusal_of_one_output = ""
        self._has_answered = False
        self._own_logits: dict[str, np.ndarray] = {}  # of a multi-label model, by the image's digest

    def match_classes(self, source: Source, renaming: str = "") -> tuple[str, ...]:
        """Makes its logits those of the data's classes. Returns these, and after them any that only the model has."""
        remarks = []
        if names := self._names_in_imagenet(source, renaming):
            self.card = dataclasses.replace(self.card, class_names=names, has_names=True)
            remarks = [] if renaming else [imagenet.NOTE]
            renaming = renaming or class_map.KEEP_OTHERS
        own_names = class_order.names_of(self.card, source, renaming)
        self._refusal_of_one_output = class_order.refusal_of_one_output(self.card, source)
        self.use(class_map.match(own_names, source.classes, renaming), remarks)
        assert self.class_map
        return self.class_map.classes

    def use(self, matched: class_map.ClassMap, remarks: Sequence[str] = ()) -> None:
        """A multi-label model takes one map after another, for each of its labels."""
        self.forget()
        self.class_map = matched
        self.notes = [" ".join([self.description, *matched.notes(), *remarks])]

    @property
    def description(self) -> str:
        images = f" Images are {self.card.preprocessing}." if self.card.preprocessing else ""
        return f"Model: {self.name}, {self.card.runs}.{images}"

    def _names_in_imagenet(self, source: Source, renaming: str) -> tuple[str, ...] | None:
        """Returns its outputs' WordNet ids, if the data's classes go by those and the user has mapped none."""
        maps_none = renaming.strip("; ") in ("", class_map.LEAVE_OTHERS_OUT, class_map.KEEP_OTHERS)
        if not (maps_none and imagenet.are_wordnet_ids(source.classes)):
            return None
        own = self.card.class_names
        if own is None:  # Only its answer shows how many it has.
            record = source.records[0]
            prepared = decode_and_prepare(record.id, record.file, self.prepare)
            own = numbered(self.own_logits([record.id], [prepared], "the images").shape[1])
            del self._reader  # One image is too little to tell logits from probabilities.
        return imagenet.names_like(source.classes, own)

    def own_logits(self, names: Sequence[str], prepared: Sequence[Any], what: str) -> np.ndarray:
        """Returns a batch's logits for the model's own classes. An error names the images, and `what` they are."""
        if self.tap:
            self.tap.caught.clear()
        return self._reader.logits(names, list(prepared), what)

    def last_layer(self) -> LastLayer:
        raise NoLastLayerError("it gives only its scores")

    def head_inputs(self, images: ImageSet) -> np.ndarray:
        """Returns what its last layer gets. The cache has that for every image that an audit has shown the model."""

        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            return (features for _, features in self._batches(images.subset(rows)))

        if not self._cache_key:
            return np.concatenate(list(compute(list(range(len(images.digests))))))
        return np.stack(cache.Arrays("features").for_each(self._cache_key, images.digests, compute))

    @property
    def gives_probabilities(self) -> bool:
        return self._reader.gives_probabilities

    @property
    def has_unclear_scores(self) -> bool:
        return self._reader.is_unclear

    def warnings(self) -> list[str]:
        warnings = []
        if self.card.class_names is None and self.class_map:
            order = first_few(self.class_map.classes, 10)
            warnings.append(
                f"The model has no class_names, so its columns are taken to be the data's classes in order: {order}."
            )
        if "scores" in self.lacks:
            warnings.append(f"{UNCLEAR} Until then there is no AUROC or calibration error.")
        return warnings

    @functools.cached_property
    def _reader(self) -> OutputReader:
        card = self.card
        num_classes = len(self.class_map.targets) if self.class_map else len(card.class_names or ())
        return OutputReader(self._function, num_classes, card, self._refusal_of_one_output)

    def _as_the_datas(self, own_logits: np.ndarray) -> np.ndarray:
        return self.class_map.merge(own_logits) if self.class_map else own_logits

    def _compute(self, images: ImageSet, kinds: Set[str], mask: AttentionMask | None) -> Outputs:
        if mask or kinds != {"logits"}:
            raise InputError("A function gives only its scores: it has no features, and no attention to mask.")
        try:
            logits = self._pass(images)
        except NotProbabilitiesError:
            if self._has_answered:
                raise
            logits = self._pass(images)  # They were logits all along.
        if not self._has_answered and self.has_unclear_scores:
            self.lacks = {**self.lacks, "scores": "it is not clear what its scores are"}
        self._has_answered = True
        return {"logits": logits}

    @functools.cached_property
    def _cache_key(self) -> str:
        assert self.tap
        return self.tap.key()

    def _pass(self, images: ImageSet) -> np.ndarray:
        if not self.card.is_multi_label:
            return np.concatenate([self._as_the_datas(logits) for logits in self._caching_features(images)])
        # One pass serves all its labels.
        if new := [row for row, digest in enumerate(images.digests) if digest not in self._own_logits]:
            unseen = images.subset(new)
            self._own_logits |= zip(unseen.digests, np.concatenate(list(self._caching_features(unseen))), strict=True)
        return self._as_the_datas(np.stack([self._own_logits[digest] for digest in images.digests]))

    def _caching_features(self, images: ImageSet) -> Iterator[np.ndarray]:
        """Yields the model's own logits, a batch at a time."""
        stored = cache.Arrays("features")
        digests = iter(images.digests)
        for logits, features in self._batches(images):
            of_the_batch = list(itertools.islice(digests, len(logits)))
            for row, digest in zip(features, of_the_batch, strict=False):
                if self._cache_key:
                    stored.write([self._cache_key, digest], row)
            yield logits

    def _batches(self, images: ImageSet) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the model's own logits, and its last layer's inputs. Without a tap, those have no rows."""
        examples = images.examples()
        caught = self.tap.caught if self.tap else []

        def read(row: int) -> tuple[str, Any]:
            name = images.records[row].id
            return name, decode_and_prepare(name, examples[row]["image"], self.prepare)

        with self.execution.progress(f"Evaluating {images.name}", "images", 0, len(examples)) as advance:
            for batch in in_batches(threads.in_order(read, range(len(examples)))):
                names, prepared = zip(*batch, strict=True)
                logits = self.own_logits(names, prepared, images.name)
                advance(len(batch))
                yield logits, caught[0] if caught else np.empty(0)  # Any further call only checked the model.


def in_batches(named: Iterable[tuple[str, Any]], size: int = BATCH_SIZE) -> Iterator[list[tuple[str, Any]]]:
    batch = []
    pixels = 0
    for name, image in named:
        batch.append((name, image))
        if isinstance(image, Image.Image):
            pixels += image.width * image.height
        if len(batch) == size or pixels > BATCH_PIXELS:
            yield batch
            batch = []
            pixels = 0
    if batch:
        yield batch


def decode_and_prepare(name: str, file: Any, prepare: Callable[[Image.Image], Any]) -> Any:
    try:
        return prepare(image_files.decode(file))
    except InputError:
        raise
    except image_files.UNREADABLE as error:
        raise InputError(f"Cannot read the image {name}: {error}") from None
