"""A model's files are fetched from the Hugging Face hub by name, as a mirror may be unable to list them."""

import contextlib
import functools
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import RemoteEntryNotFoundError

from vitspur import files
from vitspur.weights import stated, tensor_files


def fetch(name: str, offline: bool = False) -> Path:
    """Returns the folder with the configs and the safetensors that the repository has. It raises the hub's errors."""
    if offline:  # Even with `local_files_only`, `hf_hub_download` sends a request.
        if not isinstance(cached := huggingface_hub.try_to_load_from_cache(name, stated.CONFIG), str):
            raise FileNotFoundError(f"{name} is not in the hub's cache")
        return Path(cached).parent
    folder = Path(huggingface_hub.hf_hub_download(name, stated.CONFIG)).parent
    # The same commit, which names the config's folder, so that the files lie side by side.
    one = functools.partial(huggingface_hub.hf_hub_download, name, revision=folder.name)

    def first_of(*names: str) -> None:
        for file in names:
            with contextlib.suppress(RemoteEntryNotFoundError):
                one(file)
                return

    if "model_type" in files.read_json(folder / stated.CONFIG):  # timm has its preprocessing in the config.
        first_of(stated.PREPROCESSOR, stated.PROCESSOR)
    first_of(tensor_files.SAFETENSORS, tensor_files.INDEX)
    if (path := tensor_files.in_folder(folder)) and tensor_files.is_index(path):
        for shard in tensor_files.shard_names(path):
            one(shard)
    return folder
