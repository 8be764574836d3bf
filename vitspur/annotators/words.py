"""SigLIP scores images against a vocabulary, so that a cue or a slice can be given a name."""

import functools
import tomllib
from collections.abc import Iterator, Sequence
from importlib import resources

import jax
import numpy as np

from vitspur import cache
from vitspur.annotators import fetching, passes
from vitspur.annotators.segmentation import unit_length
from vitspur.data.image_sets import ImageSet
from vitspur.devices import compiling
from vitspur.models import zoo
from vitspur.models.siglip import Siglip
from vitspur.progress import Progress
from vitspur.weights import siglip

MODEL = "siglip_b16"
KEY = "eval.word_weights"
VOCABULARY = tomllib.loads(resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
PLACE = "place"
SCALE = 100.0  # of cosines, at which CLIP-like models' words compete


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
        """Returns (images, words). A last, extra column is for "none of these", where the question has that answer."""
        asked = VOCABULARY[question]
        prompts = [asked["prompt"].format(word) for word in self.words(question)]
        if "neither" in asked:
            prompts.append(asked["neither"])
        return SCALE * self.of_images(images) @ self.of_texts(prompts).T

    def of_images(self, images: ImageSet) -> np.ndarray:
        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            stated = siglip.settings(self._weights.path, "vision")
            network = Siglip(*(stated[key] for key in (*siglip.SHAPE, "patch_size")))
            model = siglip.read(self._weights.path, zoo.ModelSpec(network, zoo.CENTRED))
            embed = compiling.inference(
                lambda params, pixels, kernels: [network.run(params, model.normalisation(pixels), kernels=kernels)]
            )
            step = functools.partial(embed, jax.device_put(model.params))
            title = f"Scoring words on {images.name}"
            return (
                embedded
                for (embedded,) in passes.over(images.subset(rows), model.image_size, step, title, self._progress)
            )

        return unit_length(np.stack(self._cache.for_each(["image", self._weights.digest], images.digests, compute)))

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            model = siglip.read_text(self._weights.path)
            embed = compiling.jit(lambda params, ids: [model.network.run(params, ids)])
            step = functools.partial(embed, jax.device_put(model.params))
            ids = model.tokens([texts[i] for i in rows])
            with self._progress("Reading the vocabulary", "words", 0, len(ids)) as advance:
                for start in range(0, len(ids), passes.BATCH_SIZE):
                    (embedded,) = passes.padded(step, ids[start : start + passes.BATCH_SIZE])
                    yield embedded
                    advance(len(embedded))

        return unit_length(np.stack(self._cache.for_each(["text", self._weights.digest], texts, compute)))
