"""A model's files are fetched from the Hugging Face hub by name, as a mirror may be unable to list them."""

import contextlib
import functools
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

from vitspur import files
from vitspur.weights import stated, tensor_files


def fetch(name: str, offline: bool = False) -> Path:
    """Returns the folder with the configs and the safetensors that the repository has. It raises the hub's errors."""
    folder = Path(huggingface_hub.hf_hub_download(name, stated.CONFIG, local_files_only=offline)).parent
    # The same commit, which names the config's folder, so that the files lie side by side.
    one = functools.partial(huggingface_hub.hf_hub_download, name, revision=folder.name, local_files_only=offline)

    def first_of(*names: str) -> None:
        for file in names:
            with contextlib.suppress(EntryNotFoundError if offline else RemoteEntryNotFoundError):
                one(file)
                return

    if "model_type" in files.read_json(folder / stated.CONFIG):  # timm has its preprocessing in the config.
        first_of(stated.PREPROCESSOR, stated.PROCESSOR)
    first_of(tensor_files.SAFETENSORS, tensor_files.INDEX)
    if (path := tensor_files.in_folder(folder)) and tensor_files.is_index(path):
        for shard in tensor_files.shard_names(path):
            one(shard)
    return folder
