"""The cache keeps what a backbone makes of images, under the content of both. Labels and the head have no say."""

import functools
from collections.abc import Sequence, Set

import jax

from vitspur import cache, files
from vitspur.classifiers.base import Outputs
from vitspur.data.formats.framing import Framing
from vitspur.devices import hosts
from vitspur.weights.pretrained import Pretrained, digest_of_weights

FORMAT_VERSION = 2
# Images in a file, and so the most that a stop can cost.
PART = 4096


class FeatureCache:
    def __init__(self, model: Pretrained, framing: Framing | None = None) -> None:
        self._model = model
        self._framing = framing

    def read(self, kinds: Set[str], digests: Sequence[str]) -> Outputs | None:
        """Returns None unless every host has all of `kinds`, since the hosts compute together."""
        read = {kind: cache.Arrays("features").read([self._backbone, kind, digests]) for kind in kinds}
        cached = {kind: rows for kind, rows in read.items() if rows is not None}
        return None if hosts.largest(len(cached) < len(kinds)) else cached

    def write(self, outputs: Outputs, digests: Sequence[str]) -> None:
        for kind, rows in outputs.items():
            cache.Arrays("features").write([self._backbone, kind, digests], rows)

    @functools.cached_property
    def _backbone(self) -> str:
        model = self._model
        network = model.network.clone(num_classes=0, dropout_rate=0.0)
        weights = digest_of_weights({name: layer for name, layer in model.params.items() if name != "head"})
        setting = [repr(network), model.image_size, repr(model.normalisation), jax.default_backend()]
        return files.digest([FORMAT_VERSION, weights, *setting, repr(self._framing)])
