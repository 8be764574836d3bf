"""What a backbone makes of images, kept in the cache under the content of both."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import filelock
import jax
import numpy as np

from vitspur import files
from vitspur.analysis.heads import Head, Sample
from vitspur.data import pipeline
from vitspur.data.image_sets import ImageSet
from vitspur.data.pipeline import Example
from vitspur.data.records import labels_and_attributes
from vitspur.models.layers import Params
from vitspur.run.arrays import digest_of_weights
from vitspur.run.evaluation import Evaluator
from vitspur.training import hosts

FORMAT_VERSION = 1
# Images in a file, and so the most that a stop can cost.
PART = 4096


class Features:
    def __init__(self, evaluator: Evaluator, params: Params) -> None:
        self.evaluator, self.params, self.dataset = evaluator, params, evaluator.dataset
        self._splits: dict[str, np.ndarray] = {}

    @property
    def head(self) -> Head:
        return Head(**jax.device_get(self.params["head"]))

    def of_split(self, split: str) -> Sample:
        """Or of `holdout`. Labels are no part of the cache's key, so a relabelled dataset finds its features."""
        dataset, stored = self.dataset, "train" if split == "holdout" else split
        if stored not in self._splits:
            self._splits[stored] = self.of(dataset.stored(stored), dataset.digests[stored], stored)
        if split == "holdout":
            records = list(dataset.holdout.values())
            return Sample(self._splits[stored][list(dataset.holdout)], *labels_and_attributes(records))
        rows = slice(None) if split != "train" or dataset.train_rows is None else list(dataset.train_rows)
        return Sample(self._splits[split][rows], *labels_and_attributes(dataset.records(split)))

    def of_set(self, images: ImageSet, what: str) -> np.ndarray:
        return self.of(images.examples(), images.digests, what)

    def of(self, examples: Sequence[Example], digests: Sequence[str], what: str) -> np.ndarray:
        def compute(some: Sequence[Example], title: str) -> list[np.ndarray]:
            return [self.evaluator.features(self.params, some, title)]

        return np.concatenate(list(self.parts("features", compute, examples, digests, f"{what} features")))

    def parts(
        self,
        kind: str,
        compute: Callable[[Sequence[Example], str], Iterable[np.ndarray]],
        examples: Sequence[Example],
        digests: Sequence[str],
        what: str,
    ) -> Iterator[np.ndarray]:
        """Of anything that has a row for each image, and in which the head has no say."""
        starts, folder = range(0, len(examples), PART), files.cache_folder("features")
        for number, start in enumerate(starts, start=1):
            rows = range(start, min(start + PART, len(examples)))
            path = folder / f"{files.digest([self._backbone, kind, digests[start : start + PART]])[:32]}.npy"
            part = None
            with contextlib.suppress(OSError, ValueError, EOFError):
                part = np.load(path)
            if hosts.largest(part is None):  # The hosts compute together, whatever each has cached.
                title = what if len(starts) == 1 else f"{what}, part {number} of {len(starts)}"
                part = np.concatenate(list(compute(pipeline.rows_of(examples, rows), title)))
                with filelock.FileLock(folder / ".lock"), files.replacing(path) as file:
                    np.save(file, part)
            assert part is not None
            yield part

    @functools.cached_property
    def _backbone(self) -> str:
        model = self.evaluator.model
        network = model.network.clone(num_classes=0, dropout_rate=0.0)
        weights = digest_of_weights({name: layer for name, layer in self.params.items() if name != "head"})
        setting = [repr(network), model.image_size, repr(model.normalisation), jax.default_backend()]
        return files.digest([FORMAT_VERSION, weights, *setting])
