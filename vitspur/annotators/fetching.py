"""The annotators' weights are fetched when they are first needed. Without them, vitspur says what it skipped."""

from pathlib import Path

import huggingface_hub

from vitspur.errors import InputError, first_line
from vitspur.models import zoo
from vitspur.weights import locate


class UnavailableError(InputError):
    """The message completes "skipped, as ..."."""


def weights(model: str, given: str, key: str, beside: str = "") -> Path:
    """Returns the file of `given`, or else of the model's published weights. A file `beside` it is fetched too."""
    spec = zoo.lookup(model)
    name = given or spec.hub_name
    try:
        path = (not given and locate.at_hand(spec)) or locate.locate(name, spec)
        if beside and not path.with_name(beside).exists():
            huggingface_hub.hf_hub_download(name, beside, revision=path.parent.name)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if given:
            raise InputError(f"{key}: cannot get the model {given}: {first_line(error)}") from None
        raise UnavailableError(
            f"{name} could not be downloaded. Fetch it from huggingface.co, and give its folder as {key}"
        ) from None
    return path
