"""SigLIP scores images against a vocabulary, so that a cue or a slice can be given a name."""

import dataclasses
import functools
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

import jax
import numpy as np

from vitspur import cache
from vitspur.annotators import fetching, passes
from vitspur.annotators.tokens import unit_length
from vitspur.data.image_sets import ImageSet
from vitspur.devices import compiling
from vitspur.models import zoo
from vitspur.models.siglip import Siglip
from vitspur.progress import Progress
from vitspur.weights import siglip

MODEL = "siglip_b16"
KEY = "eval.word_weights"
VOCABULARY = tomllib.loads(resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
EMBEDDED = resources.files(__package__).joinpath("vocabulary.npz")  # by scripts/embed_vocabulary.py
PLACE = "place"
MEDIUM = "medium"
SCALE = 100.0  # of cosines, at which CLIP-like models' words compete
LEAST_FIT = 5.0  # the logit from which a word describes an image


class WordScorer:
    def __init__(self, weights: str, own_words: Sequence[str], progress: Progress) -> None:
        """The user's `own_words` are answers to every question."""
        self.own_words = own_words
        self._weights = fetching.Weights(MODEL, weights, KEY, beside=siglip.TOKENIZER)
        self._progress = progress
        self._cache = cache.Arrays("annotations")

    def words(self, question: str) -> list[str]:
        return list(dict.fromkeys([*VOCABULARY[question]["words"], *self.own_words]))

    def logits(self, images: ImageSet, question: str) -> np.ndarray:
        return self.of_embeddings(self.of_images(images), question)

    def of_embeddings(self, embeddings: np.ndarray, question: str) -> np.ndarray:
        """Returns (images, words). Further columns are for "none of these", where the question has such answers."""
        return SCALE * embeddings @ self.of_texts(self.prompts(question)).T

    def prompts(self, question: str) -> list[str]:
        asked = VOCABULARY[question]
        return [*(asked["prompt"].format(word) for word in self.words(question)), *asked.get("neither", ())]

    def of_images(self, images: ImageSet) -> np.ndarray:
        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            size, step = self._image_tower
            batches = passes.over(images.subset(rows), size, step, f"Scoring words on {images.name}", self._progress)
            return (embedded for (embedded,) in batches)

        return unit_length(np.stack(self._cache.for_each(["image", self._weights.digest], images.digests, compute)))

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            return self.embed([new[row] for row in rows])

        if new := [text for text in texts if text not in self._texts]:
            self._texts |= zip(new, self._cache.for_each(["text", self._weights.digest], new, compute), strict=True)
        return unit_length(np.stack([self._texts[text] for text in texts]).astype(np.float32))

    def embed(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Runs the text tower, and yields batches."""
        model, step = self._text_tower
        ids = model.tokens(texts)
        with self._progress("Reading the vocabulary", "words", 0, len(ids)) as advance:
            for start in range(0, len(ids), passes.BATCH_SIZE):
                (embedded,) = passes.padded(step, ids[start : start + passes.BATCH_SIZE])
                yield embedded
                advance(len(embedded))

    @property
    def digest(self) -> str:
        return self._weights.digest

    @functools.cached_property
    def _texts(self) -> dict[str, np.ndarray]:
        """Starts with the published weights' embeddings of the vocabulary, which take a minute to compute."""
        with EMBEDDED.open("rb") as file, np.load(file) as stored:
            if stored["digest"] != self.digest:
                return {}
            return dict(zip(stored["texts"].tolist(), stored["embeddings"], strict=True))

    @functools.cached_property
    def _text_tower(self) -> tuple[siglip.TextModel, Callable[[np.ndarray], Any]]:
        model = siglip.read_text(self._weights.path)
        embed = compiling.jit(lambda params, ids: [model.network.run(params, ids)])
        step = functools.partial(embed, jax.device_put(model.params))
        return dataclasses.replace(model, params={}), step

    @functools.cached_property
    def _image_tower(self) -> tuple[int, Callable[[np.ndarray], Any]]:
        stated = siglip.settings(self._weights.path, "vision")
        network = Siglip(*(stated[key] for key in (*siglip.SHAPE, "patch_size")))
        model = siglip.read(self._weights.path, zoo.ModelSpec(network, zoo.CENTRED))
        normalise = model.normalisation
        embed = compiling.inference(
            lambda params, pixels, kernels: [network.run(params, normalise(pixels), kernels=kernels)]
        )
        return model.image_size, functools.partial(embed, jax.device_put(model.params))


def is_a_class(word: str, classes: Sequence[str]) -> bool:
    """Tells a word that only says what a class is called, as "a beard" does for `no_beard`."""
    last = word.casefold().split()[-1]
    return any(last in re.findall(r"[^\W_]+", name.casefold()) for name in classes)


def without_article(word: str) -> str:
    return re.sub("^an? ", "", word)
