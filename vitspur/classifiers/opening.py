"""This module tells which kind of model `--model` names, and opens it."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

from vitspur import download, export, files
from vitspur.classifiers import base, in_jax, in_onnx, in_python, in_torch, preprocessing
from vitspur.classifiers.base import Classifier
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.errors import InputError, first_line, suggest
from vitspur.models import zoo
from vitspur.weights import adapt, exported, loading, locate
from vitspur.workdir.folder import RunFolder

ModelLike = str | os.PathLike[str] | Callable[..., Any]

SHARDS = f"{locate.SAFETENSORS}.index.json"
PICKLE = "is a pickle, which could run code when opened"
OTHER_WAYS = "Save it as safetensors or ONNX, or load it in a function of your own: --model=file.py:name."


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """Each field is the text of the flag of that name."""

    class_map: str = ""
    class_names: str = ""
    resize: str = ""
    crop: str = ""
    filter: str = ""
    mean: str = ""
    std: str = ""


def open_model(model: ModelLike, options: ModelOptions, offline: bool = False) -> Classifier:
    given = preprocessing.from_flags(options.resize, options.crop, options.filter, options.mean, options.std)
    found = in_python.of(model) if callable(model) else _open(os.fspath(model), given, offline)
    if given and found.preprocessing != given:
        raise InputError(f"{found.name} does its own preprocessing, so it takes no --resize or the like.")
    if not options.class_names:
        return found
    names = tuple(name.strip() for name in options.class_names.split(";" if ";" in options.class_names else ","))
    if found.class_names and len(names) != len(found.class_names):
        raise InputError(f"--class-names has {len(names):,} names, but {found.name} has {len(found.class_names):,}.")
    return dataclasses.replace(found, class_names=names)


def is_run(model: ModelLike) -> bool:
    config = None if callable(model) else Path(model).expanduser() / "config.json"
    return bool(config and config.is_file() and "provenance" in files.read_json(config))


def check_at_hand(name: str, weights: str) -> None:
    """Refuses weights that would have to be downloaded, which `--quick` does not do."""
    spec = zoo.lookup(name)
    if weights:
        local = weights == loading.RANDOM or any(
            one.exists() for one in (Path(weights).expanduser(), locate.BY_HAND / weights)
        )
        url = weights if download.is_url(weights) else ""
        spec = dataclasses.replace(spec, url="" if local else url, hub_name="" if local or url else weights)
    if spec.published and not locate.at_hand(spec):
        raise InputError(f"--quick downloads nothing, and the weights of {name} are not at hand. Run it once without.")


def _open(text: str, given: Preprocessing | None, offline: bool) -> Classifier:
    path = Path(text).expanduser()
    if function := re.fullmatch(r"(.+\.py)(?::(\w*))?", text):
        return in_python.read(Path(function[1]).expanduser(), function[2] or "")
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        return in_onnx.read(path, given)
    if path.suffix.lower() in (*locate.PICKLES, ".joblib", ".pickle") and not path.is_dir():
        raise InputError(f"--model: {text} {PICKLE}. {OTHER_WAYS}")
    if text in zoo.MODELS:
        if (path / exported.WEIGHTS).is_file() or is_run(path):
            raise InputError(f"{text} is both a model's name and a folder here. Write ./{text}, or rename that folder.")
        if offline:
            check_at_hand(text, "")
        return _ours(text, text, "")
    if path.name == locate.SAFETENSORS and path.is_file():
        path = path.parent
    if path.is_dir():
        return _from_folder(path.resolve().name, path, given)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not path.exists():
        by_hand = locate.BY_HAND / text
        return _from_folder(text, by_hand if by_hand.is_dir() else _from_hub(text, offline), given)
    raise InputError(
        f"--model: {text} is neither an export's, a run's or a library's folder, nor a hub name, an ONNX file, "
        f"file.py:name or a model's name. {suggest(text, zoo.MODELS)}"
    )


def _from_folder(name: str, folder: Path, given: Preprocessing | None) -> Classifier:
    if described := exported.stored_description(folder):
        return _ours(name, str(described.get("model")), str(folder))
    if is_run(folder):
        model = export.scored_model(RunFolder(folder))
        found = base.from_network(name, model, preprocessing.squashing(model.image_size, model.normalisation))
        return dataclasses.replace(found, runs="run in JAX with its trained head")
    if not any(folder.glob("model.safetensors*")):
        if len(onnx := [*folder.glob("*.onnx")]) == 1:
            return in_onnx.read(onnx[0], given)
        pickles = [f"{one.name} {PICKLE}. " for one in folder.iterdir() if one.suffix in locate.PICKLES]
        raise InputError(f"--model: {name} has no {locate.SAFETENSORS}. {''.join(pickles[:1])}{OTHER_WAYS}")
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json: it is not a folder that `vitspur export` wrote, or a library.")
    config = files.read_json(folder / "config.json")
    if not isinstance(config.get("pretrained_cfg", {}), dict) or not config.keys() & {"model_type", "pretrained_cfg"}:
        raise InputError(f"{folder / 'config.json'} was written by neither transformers nor timm. {OTHER_WAYS}")
    try:
        return in_jax.read(name, folder, config, given)
    except UnsupportedError as reason:
        return in_torch.read(name, folder, config, given, str(reason))


def _ours(title: str, name: str, weights: str) -> Classifier:
    """Returns an export, or a model of `zoo.MODELS` with its published head, as `vitspur.load` runs them."""
    model, _ = loading.load(name, weights)
    head = model.params.get("head")
    if head is None or not (model.from_a_run or np.any(head["kernel"])):
        raise InputError(f"The weights of {title} were published without a head, so they give no classes.")
    model = adapt.with_image_size(model, model.usual_size or model.image_size)
    return base.from_network(title, model, preprocessing.squashing(model.image_size, model.normalisation))


def _from_hub(name: str, offline: bool) -> Path:
    """Fetches each file by name, as a mirror may be unable to list them."""
    try:
        folder = Path(huggingface_hub.hf_hub_download(name, "config.json", local_files_only=offline)).parent
        fetch = functools.partial(huggingface_hub.hf_hub_download, name, revision=folder.name, local_files_only=offline)
        absent = EntryNotFoundError if offline else RemoteEntryNotFoundError
        if "model_type" in files.read_json(folder / "config.json"):  # timm has its preprocessing in the config.
            with contextlib.suppress(absent):
                fetch(preprocessing.FILE)
        for file in (locate.SAFETENSORS, SHARDS):
            with contextlib.suppress(absent):
                fetch(file)
                break
        shards = files.read_json(folder / SHARDS)["weight_map"].values() if (folder / SHARDS).exists() else ()
        for shard in {one for one in shards if one.endswith(".safetensors")}:
            fetch(shard)
        return folder
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = "--quick downloads nothing" if offline else f"the hub did not deliver it ({first_line(error)})"
        raise InputError(
            f"--model: {name} is neither a local path nor in the cache, and {cause}. Check the name, or put the "
            f"repository's configs and {locate.SAFETENSORS} in {locate.BY_HAND / name}"
        ) from None
