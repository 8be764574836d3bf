"""The annotators' weights are fetched when they are first needed. Without them, vitspur says what it skipped."""

import functools
from pathlib import Path

import huggingface_hub

from vitspur.errors import InputError, first_line
from vitspur.models import zoo
from vitspur.weights import locate, tensor_files


class UnavailableError(InputError):
    """The message completes "skipped, as ..."."""


class Weights:
    """Weights that the user has `given` are looked for at once, so that a wrong name is refused before any work."""

    def __init__(self, model: str, given: str, key: str, beside: str = "") -> None:
        self._fetch = functools.cache(lambda: fetch(model, given, key, beside))
        if given:
            self._fetch()

    @property
    def path(self) -> Path:
        return self._fetch()

    @functools.cached_property
    def digest(self) -> str:
        return tensor_files.sha256(self.path)


def fetch(model: str, given: str, key: str, beside: str = "") -> Path:
    """Returns the file of `given`, or else of the model's published weights. A file `beside` it is fetched too."""
    spec = zoo.lookup(model)
    name = given or spec.hub_name
    try:
        at_hand = None if given else locate.at_hand(spec.url, spec.hub_name)
        path = at_hand or locate.locate(name, spec)
        if beside and not path.with_name(beside).exists():
            huggingface_hub.hf_hub_download(name, beside, revision=path.parent.name)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if given:
            raise InputError(f"{key}: cannot get the model {given}: {first_line(error)}") from None
        raise UnavailableError(
            f"{name} could not be downloaded. Fetch it from huggingface.co, and give its folder as {key}"
        ) from None
    return path
