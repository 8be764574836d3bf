"""Safetensors come as one file or as shards with an index, and perhaps under the prefix of what wrapped the model."""

import re
from collections.abc import Collection
from pathlib import Path

from vitspur import files
from vitspur.errors import InputError, first_few

SAFETENSORS = "model.safetensors"
INDEX = f"{SAFETENSORS}.index.json"
PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl")
# Of DataParallel, Lightning, timm's moving average and transformers' wrapper for timm.
PREFIXES = ("module.", "model.", "net.", "network.", "model_ema.", "ema.", "state_dict.", "timm_model.")
# torch.compile and FSDP put these at any depth.
WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def in_folder(folder: Path) -> Path | None:
    return next(filter(Path.is_file, [folder / SAFETENSORS, folder / INDEX]), None)


def is_index(path: Path) -> bool:
    return path.name.endswith(".safetensors.index.json")


def whole(path: Path) -> Path:
    """Returns the index if the file is one of its shards, and else the file."""
    index = path.with_name(re.sub(r"-\d+-of-\d+(\.safetensors)$", r"\1.index.json", path.name))
    if index != path and not index.is_file():
        raise InputError(f"{path} is one of several shards, but {index.name} is not beside it. Fetch that too.")
    return index


def shard_names(index: Path) -> list[str]:
    by_tensor = files.read_json(index).get("weight_map")
    names = sorted(set(map(str, by_tensor.values()))) if isinstance(by_tensor, dict) else []
    odd = [name for name in names if not re.fullmatch(r"[^/\\]+\.safetensors", name)]
    if odd or not names:
        listed = first_few(odd, 3) or "nothing"
        raise InputError(f"{index} lists {listed}. Only safetensors beside it are read: a pickle could run code.")
    return names


def parts(path: Path) -> list[Path]:
    shards = [path.with_name(name) for name in shard_names(path)] if is_index(path) else [path]
    if missing := [part.name for part in shards if not part.is_file()]:
        raise InputError(f"{path.parent} lacks {first_few(missing, 3)}. Fetch all the shards.")
    return shards


def sha256(path: Path) -> str:
    return files.digest(list(map(files.sha256, parts(path)))) if is_index(path) else files.sha256(path)


def plain_names(keys: Collection[str], path: Path) -> dict[str, str]:
    """Returns each tensor's name without the prefixes that all of them have."""
    names = {key: WRAPPERS.sub("", key) for key in keys}
    while prefix := _shared_prefix(names.values()):
        names = {key: name.removeprefix(prefix) for key, name in names.items()}
    if len(set(names.values())) < len(keys):
        raise InputError(f"{path} holds a tensor twice, in two shards or under two prefixes. Save the model again.")
    return names


def _shared_prefix(names: Collection[str]) -> str:
    shared = (prefix for prefix in PREFIXES if all(name.startswith(prefix) for name in names))
    return next(shared, "") if names else ""
