"""A model's files are fetched from the Hugging Face hub by name, as a mirror may be unable to list them."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from vitspur.weights import stated, tensor_files

USUAL_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
PATIENCE = 10  # seconds


class OnlyOnnxError(Exception):
    """Its argument is one of the repository's files."""


def fetch_config(name: str, file: str = stated.CONFIG) -> Path:
    """Returns the model's folder in the hub's cache, once that has its config. A name may end in `@revision`."""
    repository, _, revision = name.partition("@")
    return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None)).parent


def fetch(name: str, offline: bool = False, further: Callable[[Path], Iterable[str]] = lambda folder: ()) -> Path:
    """Returns the folder with the configs, the safetensors and any `further` files. It raises the hub's errors."""
    cached = _cached(name)
    # Even with `local_files_only`, `hf_hub_download` sends a request; and it retries each file for half a minute.
    if cached and (offline or (_has_weights(cached) and not _is_reachable(name))):
        return cached
    if offline:
        raise FileNotFoundError(f"{name} is not in the hub's cache")
    try:
        folder = fetch_config(name)
    except errors.EntryNotFoundError as no_config:
        try:
            folder = fetch_config(name, stated.ADAPTER)
        except errors.EntryNotFoundError:
            if isinstance(no_config, errors.RemoteEntryNotFoundError):
                _refuse_onnx_alone(name)
            raise no_config from None

    if "pretrained_cfg" not in stated.config(folder):  # timm has its preprocessing in the config.
        _fetch_any(name, folder, (stated.PROCESSOR, stated.PREPROCESSOR, stated.ADAPTER))
    _fetch_any(name, folder, further(folder))
    if (folder / stated.ADAPTER).is_file():
        _fetch_any(name, folder, [*stated.ADAPTER_WEIGHTS, tensor_files.SAFETENSORS])
        return folder
    try:
        _fetch_file(name, folder, tensor_files.SAFETENSORS)
    except errors.EntryNotFoundError as error:
        _fetch_any(name, folder, [tensor_files.INDEX])
        if not tensor_files.in_folder(folder):
            if not isinstance(error, errors.RemoteEntryNotFoundError):
                raise
            _refuse_onnx_alone(name)
    if (path := tensor_files.in_folder(folder)) and tensor_files.is_index(path):
        for shard in tensor_files.shard_names(path):
            _fetch_file(name, folder, shard)
    return folder


def _fetch_any(name: str, folder: Path, file_names: Iterable[str]) -> None:
    """Fetches those that the repository has."""
    for file in file_names:
        with contextlib.suppress(errors.EntryNotFoundError):
            _fetch_file(name, folder, file)


def explain(name: str, error: Exception) -> str:
    """Returns what is wrong and what to do, if the hub has said more than that it cannot be reached."""
    repository, _, revision = name.partition("@")
    page = f"https://huggingface.co/{repository}"
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated. Accept its terms at {page}, and log in: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repository} has no revision {revision or 'main'}. Its branches, tags and commits are at {page}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"{repository} is no local path, and the hub has no such model. Check the name; or, if it is private, log "
            "in: hf auth login"
        )
    if isinstance(error, OnlyOnnxError):
        folder = Path(repository).name
        return (
            f"{repository} has its weights only as ONNX, which can be audited but not trained. Fetch it with "
            f"`hf download {repository} --local-dir {folder}`, and give --model={folder}/{error}"
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{repository} lacks {stated.CONFIG} or some of its weights, so it is no model of transformers or timm."
    return ""


def _fetch_file(name: str, folder: Path, file: str) -> None:
    """Takes it from the commit that names the folder, so that the files lie side by side."""
    huggingface_hub.hf_hub_download(name.partition("@")[0], file, revision=folder.name)


def _has_weights(folder: Path) -> bool:
    return bool(tensor_files.in_folder(folder)) or any((folder / file).is_file() for file in stated.ADAPTER_WEIGHTS)


def _is_reachable(name: str) -> bool:
    repository, _, revision = name.partition("@")
    url = huggingface_hub.hf_hub_url(repository, stated.CONFIG, revision=revision or None)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=PATIENCE)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        return isinstance(error, errors.RemoteEntryNotFoundError)
    return True


def _cached(name: str) -> Path | None:
    repository, _, revision = name.partition("@")
    for file in (stated.CONFIG, stated.ADAPTER):
        if isinstance(path := huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None), str):
            return Path(path).parent
    return None


def _refuse_onnx_alone(name: str) -> None:
    repository, _, revision = name.partition("@")
    found = [
        file for file in USUAL_ONNX_FILES if huggingface_hub.file_exists(repository, file, revision=revision or None)
    ]
    with contextlib.suppress(errors.HfHubHTTPError):
        listed = found or huggingface_hub.list_repo_files(repository, revision=revision or None)
        found = [file for file in listed if file.endswith(".onnx")]
    if found:
        raise OnlyOnnxError(found[0])
