"""This module tells which kind of model `--model` names, and opens it."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np

from vitspur import download, export, files
from vitspur.classifiers import base, in_jax, in_onnx, in_python, in_torch, naming, preprocessing
from vitspur.classifiers.base import Classifier
from vitspur.classifiers.naming import OTHER_WAYS, PICKLE
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.errors import InputError, first_line, suggest
from vitspur.models import zoo
from vitspur.weights import adapt, exported, hub, loading, locate, stated, tensor_files
from vitspur.workdir.folder import RunFolder

CHOICES = {"outputs": ("logits", "probabilities"), "head": ("refitted", "trained")}


def open_model(model: ModelLike, options: ModelOptions, offline: bool = False) -> Classifier:
    for name, choices in CHOICES.items():
        value = getattr(options, name)
        if value and value not in choices:
            raise InputError(f"--{name} cannot be {value!r}. {suggest(value, choices)}")
    if options.head and not is_run(model):
        raise InputError("--head picks among a run's heads, and --model is no run's folder.")
    given = preprocessing.from_flags(options.resize, options.crop, options.filter, options.mean, options.std)
    if callable(model):
        found = in_python.of(model)
    elif is_run(model):
        found = _from_run(os.fspath(model), options.head)
    else:
        found = _open(os.fspath(model), given, offline)
    if given and found.preprocessing != given:
        raise InputError(f"{found.name} does its own preprocessing, so it takes no --resize or the like.")
    if options.outputs and found.outputs not in ("", options.outputs):
        raise InputError(f"{found.name} gives {found.outputs}. Leave out --outputs.")
    return _named(dataclasses.replace(found, outputs=found.outputs or options.outputs), options.class_names)


def _named(found: Classifier, listed: str) -> Classifier:
    """Returns the classifier with the user's names, and with two classes if it has one output."""
    if listed:
        names = tuple(name.strip() for name in listed.split(";" if ";" in listed else ","))
        counts = (1, 2) if found.has_one_output else (len(found.class_names or names),)
        if len(names) not in counts:
            raise InputError(f"--class-names has {len(names):,} names, but {found.name} has {counts[-1]:,}.")
        found = dataclasses.replace(found, class_names=names, has_names=True)
    if found.class_names and len(found.class_names) == 1:
        return dataclasses.replace(found, class_names=base.both_names(found.class_names[0]), has_one_output=True)
    return found


def _from_run(text: str, head: str) -> Classifier:
    if text in zoo.MODELS:
        raise _both_name_and_folder(text)
    path = Path(text).expanduser()
    folder = RunFolder(path)
    model, refitted = export.final_model(folder, trained_head=head == "trained")
    if head == "refitted" and not refitted:
        raise InputError(
            f"--head: the run in {path} has no refitted head. `vitspur eval` fits one, given refit.method."
        )
    found = base.from_network(
        path.resolve().name, model, preprocessing.squashing(model.image_size, model.normalisation)
    )
    which = f"refitted head, {refitted}" if refitted else "trained head"
    return dataclasses.replace(found, runs=f"run in JAX with its {which}")


def _both_name_and_folder(text: str) -> InputError:
    return InputError(f"{text} is both a model's name and a folder here. Write ./{text}, or rename that folder.")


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
    naming.check(text)
    path = Path(text).expanduser()
    if function := naming.FUNCTION.fullmatch(text):
        return in_python.read(Path(function[1]).expanduser(), function[2] or "")
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        return in_onnx.read(path, given)
    if text in zoo.MODELS:
        if (path / exported.WEIGHTS).is_file():
            raise _both_name_and_folder(text)
        if offline:
            check_at_hand(text, "")
        return _ours(text, text, "")
    if path.is_file() and tensor_files.whole(path) == tensor_files.in_folder(path.parent):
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
    stated.refuse_adapter(folder)
    if not any(folder.glob("model.safetensors*")):
        if len(onnx := [*folder.glob("*.onnx")]) == 1:
            return in_onnx.read(onnx[0], given)
        pickles = [f"{one.name} {PICKLE}. " for one in folder.iterdir() if one.suffix in naming.PICKLES]
        raise InputError(f"--model: {name} has no {locate.SAFETENSORS}. {''.join(pickles[:1])}{OTHER_WAYS}")
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json: it is not a folder that `vitspur export` wrote, or a library.")
    config = stated.config(folder)
    if not config.keys() & {"model_type", "pretrained_cfg"}:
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
    framing = preprocessing.of_weights(model)
    size = framing.size[0] if framing and framing.size else model.usual_size or model.image_size
    steps = (
        Preprocessing(framing, model.normalisation) if framing else preprocessing.squashing(size, model.normalisation)
    )
    return base.from_network(title, adapt.with_image_size(model, size), steps)


def _from_hub(name: str, offline: bool) -> Path:
    try:
        return hub.fetch(name, offline)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = "--quick downloads nothing" if offline else f"the hub did not deliver it ({first_line(error)})"
        raise InputError(
            f"--model: {name} is neither a local path nor in the cache, and {cause}. Check the name, or put the "
            f"repository's configs and {locate.SAFETENSORS} in {locate.BY_HAND / name}"
        ) from None
