"""From a path, URL or hub name to a file on this machine."""

import contextlib
import functools
import logging
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import RemoteEntryNotFoundError

from vitspur import download, files
from vitspur.errors import InputError, first_line
from vitspur.models.zoo import ModelSpec

log = logging.getLogger(__name__)

BY_HAND = Path("checkpoints")
SAFETENSORS = "model.safetensors"
PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")


def locate(weights: str, spec: ModelSpec) -> Path:
    """The file for `model.weights`; empty means the model's published weights."""
    source = weights or spec.published
    if Path(source).suffix.lower() in PICKLES:
        raise InputError(f"{source} is a pickle, which could run code when opened. Give a .npz or .safetensors file.")
    if download.is_url(source):
        return _from_url(source, spec)
    for path in (Path(source).expanduser(), BY_HAND / source):
        if path.is_file():
            return path
        if (path / SAFETENSORS).is_file():
            return path / SAFETENSORS
    if (Path(source) / "results.json").is_file():
        raise InputError(f"model.weights: {source} is a run's folder. Make a model of it with `vitspur export`.")
    if Path(source).is_dir():
        raise InputError(f"model.weights: the folder {source} has no {SAFETENSORS}. Name the weights file itself.")
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not source.lower().endswith((".npz", ".safetensors")):
        return _from_hub(source)
    raise InputError(
        f"model.weights: there is no file {source}, here or in {BY_HAND}/. "
        "Give a path, a URL, a hub name such as google/vit-base-patch16-224, or `random`."
    )


def at_hand(spec: ModelSpec) -> Path | None:
    """The model's published weights, if `locate` would find them without a download."""
    if spec.url:
        places = [BY_HAND / download.file_name(spec.url), download.cached(spec.url)]
    else:
        in_hub_cache = huggingface_hub.try_to_load_from_cache(spec.hub_name, SAFETENSORS)
        places = [BY_HAND / spec.hub_name / SAFETENSORS, Path(in_hub_cache if isinstance(in_hub_cache, str) else "")]
    return next((path for path in places if path.is_file()), None)


def _from_url(url: str, spec: ModelSpec) -> Path:
    by_hand = BY_HAND / download.file_name(url)
    # Nearly every hub model's file has this one name, so it would not say which weights they are.
    if by_hand.name == SAFETENSORS:
        return download.download(url, "Fetch it another way and give its path as model.weights.")
    if by_hand.is_file():
        log.info("Using %s in place of a download.", by_hand)
        return by_hand
    advice = f"Fetch it another way and put it at {by_hand.absolute()}"
    if url == spec.url and spec.hub_name:
        advice += f"\nOr take the same weights from the Hugging Face hub: --config.model.weights={spec.hub_name}"
    return download.download(url, advice)


def _from_hub(name: str) -> Path:
    try:
        config = Path(huggingface_hub.hf_hub_download(name, "config.json"))
        # The same commit, which names the config's folder, so that the files lie side by side.
        fetch = functools.partial(huggingface_hub.hf_hub_download, name, revision=config.parent.name)
        if "model_type" in files.read_json(config):  # transformers keeps the normalisation in a file of its own
            with contextlib.suppress(RemoteEntryNotFoundError):
                fetch("preprocessor_config.json")
        return Path(fetch(SAFETENSORS))
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"model.weights: {name} is not a local path, and the Hugging Face hub did not deliver it.\n"
            f"  Cause: {first_line(error)}\n"
            f"Check the name, or fetch config.json and {SAFETENSORS} from https://huggingface.co/{name} "
            f"and put them in {(BY_HAND / name).absolute()}"
        ) from None
