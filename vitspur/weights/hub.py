"""A model's files are fetched from the Hugging Face hub by name, as a mirror may be unable to list them."""

import functools
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

from vitspur import files
from vitspur.weights import stated, tensor_files


def fetch_config(name: str) -> Path:
    """Returns the model's folder in the hub's cache, once that has its config."""
    return Path(huggingface_hub.hf_hub_download(name, stated.CONFIG)).parent


def fetch(name: str, offline: bool = False) -> Path:
    """Returns the folder with the configs and the safetensors that the repository has. It raises the hub's errors."""
    if offline:  # Even with `local_files_only`, `hf_hub_download` sends a request.
        if not isinstance(cached := huggingface_hub.try_to_load_from_cache(name, stated.CONFIG), str):
            raise FileNotFoundError(f"{name} is not in the hub's cache")
        return Path(cached).parent
    folder = fetch_config(name)
    # The same commit, which names the config's folder, so that the files lie side by side.
    fetch_file = functools.partial(huggingface_hub.hf_hub_download, name, revision=folder.name)

    def if_there(file: str) -> bool:
        try:
            fetch_file(file)
        except EntryNotFoundError:  # Without the network, that is any file that the cache lacks.
            return False
        return True

    if "model_type" in files.read_json(folder / stated.CONFIG):  # timm has its preprocessing in the config.
        for file in (stated.PROCESSOR, stated.PREPROCESSOR, stated.ADAPTER):
            if_there(file)
    try:
        fetch_file(tensor_files.SAFETENSORS)
    except EntryNotFoundError as error:
        if not (if_there(tensor_files.INDEX) or isinstance(error, RemoteEntryNotFoundError)):
            raise
    if (path := tensor_files.in_folder(folder)) and tensor_files.is_index(path):
        for shard in tensor_files.shard_names(path):
            fetch_file(shard)
    return folder
