"""A path, URL or hub name becomes a file on this machine."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub

from vitspur import cache, download
from vitspur.errors import InputError, first_line
from vitspur.models.zoo import ModelSpec
from vitspur.weights import hub, tensor_files
from vitspur.weights.tensor_files import PICKLES, SAFETENSORS

log = logging.getLogger(__name__)

BY_HAND = Path("checkpoints")


def locate(weights: str, spec: ModelSpec) -> Path:
    """Returns the file for `model.weights`. Empty means the model's published weights."""
    if not weights and spec.published:
        return published(spec)[1]
    if path := on_this_machine(weights):
        return path
    return _from_url(weights) if download.is_url(weights) else _from_hub(weights)


def on_this_machine(weights: str) -> Path | None:
    """Returns the file, or None for a URL or a hub name. It refuses whatever is none of these."""
    if Path(weights).suffix.lower() in PICKLES:
        raise InputError(f"{weights} is a pickle, which could run code when opened. Give a .npz or .safetensors file.")
    if download.is_url(weights):
        return None
    for path in (Path(weights).expanduser(), BY_HAND / weights):
        if whole := tensor_files.whole(path) if path.is_file() else tensor_files.in_folder(path):
            return whole
    if (Path(weights) / "results.json").is_file():
        raise InputError(f"model.weights: {weights} is a run's folder. Make a model of it with `vitspur export`.")
    if Path(weights).is_dir():
        raise InputError(f"model.weights: the folder {weights} has no {SAFETENSORS}. Name the weights file itself.")
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", weights) and not weights.lower().endswith((".npz", ".safetensors")):
        return None
    raise InputError(
        f"model.weights: there is no file {weights}, here or in {BY_HAND}/. "
        "Give a path, a URL, a hub name such as google/vit-base-patch16-224, or `random`."
    )


def published(spec: ModelSpec) -> tuple[str, Path]:
    """Returns the source and file of a model's published weights: Google's file, or else the hub's copy of it."""
    if not (spec.url and spec.hub_name) or _file_at_hand(spec.url):
        return spec.published, locate(spec.published, spec)
    if path := _copy_at_hand(spec.hub_name):
        return spec.hub_name, path
    try:
        return spec.url, _from_url(spec.url)
    except InputError as unreachable:
        log.info("Google's file cannot be reached, so taking the hub's copy of the same weights, %s.", spec.hub_name)
        try:
            return spec.hub_name, _from_hub(spec.hub_name)
        except InputError as error:
            raise InputError(
                f"{unreachable}\nThe hub's copy would do as well, but cannot be had either.\n{error}"
            ) from None


def config_folder(name: str) -> Path:
    """Returns the folder that has a hub model's config, and perhaps not yet its weights."""
    if (BY_HAND / name).is_dir():
        return BY_HAND / name
    with _explaining_the_hub("model.name", name):
        return hub.fetch_config(name)


def at_hand(url: str, hub_name: str) -> Path | None:
    """Returns published weights, or the hub's copy of them, if either needs no download. Either name may be empty."""
    return _file_at_hand(url) or _copy_at_hand(hub_name)


def _file_at_hand(url: str) -> Path | None:
    if url:
        cache.check(download.cached(url))
    return next(filter(Path.is_file, [BY_HAND / download.file_name(url), download.cached(url)] if url else []), None)


def _copy_at_hand(name: str) -> Path | None:
    cached = name and huggingface_hub.try_to_load_from_cache(name, SAFETENSORS)
    places = [BY_HAND / name / SAFETENSORS, Path(cached if isinstance(cached, str) else "")]
    return next(filter(Path.is_file, places if name else []), None)


def _from_url(url: str) -> Path:
    by_hand = BY_HAND / download.file_name(url)
    # Nearly every hub model's file has this one name, so it would not say which weights they are.
    if by_hand.name == SAFETENSORS:
        return download.download(url, "Fetch it another way and give its path as model.weights.")
    if by_hand.is_file():
        log.info("Using %s in place of a download.", by_hand)
        return by_hand
    advice = f"Fetch it another way and put it at {by_hand.absolute()}"
    return download.download(url, advice)


def _from_hub(name: str) -> Path:
    with _explaining_the_hub("model.weights", name):
        if not (path := tensor_files.in_folder(hub.fetch(name))):
            raise FileNotFoundError(f"it has no {SAFETENSORS}")
        return path


@contextlib.contextmanager
def _explaining_the_hub(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if known := hub.explain(name, error):
            raise InputError(f"{key}: {known}") from None
        raise InputError(
            f"{key}: {name} is not a local path, and the Hugging Face hub did not deliver it.\n"
            f"  Cause: {first_line(error)}\n"
            f"Check the name, or fetch config.json and {SAFETENSORS} from https://huggingface.co/{name} "
            f"and put them in {(BY_HAND / name).absolute()}"
        ) from None
