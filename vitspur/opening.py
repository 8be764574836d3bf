"""Whatever `--model` names is opened here, with its own head, class names and preprocessing."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np

from vitspur import download, files
from vitspur.classifiers import cards, in_jax, in_onnx, in_python, in_torch, naming, preprocessing
from vitspur.classifiers.last_layer import Origin
from vitspur.classifiers.naming import OTHER_WAYS, PICKLE
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.classifiers.outside import Execution, OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.errors import InputError, first_line, suggest
from vitspur.models import zoo
from vitspur.results.run_folder import RunFolder
from vitspur.runs import export, stored_model
from vitspur.weights import adapt, exported, hub, loading, locate, stated, tensor_files
from vitspur.weights.naming import shareable

CHOICES = {"outputs": ("logits", "probabilities"), "head": ("refitted", "trained")}


def open_model(model: ModelLike, options: ModelOptions, execution: Execution, offline: bool = False) -> OutsideModel:
    for name, choices in CHOICES.items():
        value = getattr(options, name)
        if value and value not in choices:
            raise InputError(f"--{name} cannot be {value!r}. {suggest(value, choices)}")
    if options.head and not is_run(model):
        raise InputError("--head picks among a run's heads, and --model is no run's folder.")
    given = preprocessing.from_flags(options.resize, options.crop, options.filter, options.mean, options.std)

    if callable(model):
        classifier = in_python.of(model)
    elif is_run(model):
        classifier = _from_run(os.fspath(model), options.head)
    else:
        classifier = _open(os.fspath(model), given, offline)

    card = classifier.card
    if given and card.preprocessing != given:
        raise InputError(f"{card.name} does its own preprocessing, so it takes no --resize or the like.")
    if options.outputs and card.outputs not in ("", options.outputs):
        raise InputError(f"{card.name} gives {card.outputs}. Leave out --outputs.")
    card = dataclasses.replace(card, outputs=card.outputs or options.outputs)
    classifier.card = cards.with_users_names(card, options.class_names)
    classifier.execution = execution
    return classifier


def _from_run(text: str, head: str) -> OutsideModel:
    if text in zoo.MODELS:
        raise _both_name_and_folder(text)
    path = Path(text).expanduser()
    folder = RunFolder(path)
    model, refitted = stored_model.final(folder, trained_head=head == "trained")
    if head == "refitted" and not refitted:
        raise InputError(
            f"--head: the run in {path} has no refitted head. `vitspur eval` fits one, given refit.method."
        )
    squashing = preprocessing.squashing(model.image_size, model.normalisation)
    classifier = OutsideNetwork(path.resolve().name, model, squashing)
    name = shareable(folder.finished()[0]["model"]["name"])
    classifier.origin = Origin("export", None, name, export.record_of(folder, model, refitted))
    which = f"refitted head, {refitted}" if refitted else "trained head"
    classifier.card = dataclasses.replace(classifier.card, runs=f"run in JAX with its {which}")
    return classifier


def _both_name_and_folder(text: str) -> InputError:
    return InputError(f"{text} is both a model's name and a folder here. Write ./{text}, or rename that folder.")


def is_run(model: ModelLike) -> bool:
    if callable(model):
        return False
    config = Path(model).expanduser() / "config.json"
    return config.is_file() and "provenance" in files.read_json(config)


def check_at_hand(name: str, weights: str) -> None:
    """Refuses weights that would have to be downloaded, which `--quick` does not do."""
    if weights == loading.RANDOM:
        return
    if name not in zoo.MODELS:  # It names its own weights.
        weights = weights or name
    if not weights:
        url = zoo.MODELS[name].url
        hub_name = zoo.MODELS[name].hub_name
    elif Path(weights).expanduser().exists() or (locate.BY_HAND / weights).exists():
        return
    else:
        url, hub_name = (weights, "") if download.is_url(weights) else ("", weights)
    if (url or hub_name) and not locate.at_hand(url, hub_name):
        raise InputError(f"--quick downloads nothing, and the weights of {name} are not at hand. Run it once without.")


def _open(text: str, given: Preprocessing | None, offline: bool) -> OutsideModel:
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


def _from_folder(name: str, folder: Path, given: Preprocessing | None) -> OutsideModel:
    if described := exported.stored_description(folder):
        return _ours(name, str(described.get("model")), str(folder.absolute()))
    stated.refuse_adapter(folder)
    if not any(folder.glob("model.safetensors*")):
        onnx = list(folder.glob("*.onnx"))
        if len(onnx) == 1:
            return in_onnx.read(onnx[0], given)
        pickles = [f"{path.name} {PICKLE}. " for path in folder.iterdir() if path.suffix in naming.PICKLES]
        raise InputError(f"--model: {name} has no {locate.SAFETENSORS}. {''.join(pickles[:1])}{OTHER_WAYS}")
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json: it is not a folder that `vitspur export` wrote, or a library.")
    config = stated.config(folder)
    if not config.keys() & {"model_type", "pretrained_cfg"}:
        raise InputError(f"{folder / 'config.json'} was written by neither transformers nor timm. {OTHER_WAYS}")
    try:
        classifier: OutsideModel = in_jax.read(name, folder, config, given)
    except UnsupportedError as reason:
        classifier = in_torch.read(name, folder, config, given, str(reason))
    classifier.origin = Origin("library", folder)
    return classifier


def _ours(title: str, name: str, weights: str) -> OutsideModel:
    """Returns an export, or a model of `zoo.MODELS` with its published head, as `vitspur.load` runs them."""
    model, _ = loading.load(weights or name, "")
    head = model.params.get("head")
    if head is None or not (model.from_a_run or np.any(head["kernel"])):
        raise InputError(f"The weights of {title} were published without a head, so they give no classes.")
    framing = preprocessing.of_weights(model)
    size = framing.size[0] if framing and framing.size else model.usual_size or model.image_size
    steps = (
        Preprocessing(framing, model.normalisation) if framing else preprocessing.squashing(size, model.normalisation)
    )
    classifier = OutsideNetwork(title, adapt.with_image_size(model, size), steps)
    if weights:
        classifier.origin = Origin("export", Path(weights), name)
    elif model.folder:
        classifier.origin = Origin("library", model.folder)
    else:
        classifier.origin = Origin("export", None, name)
    return classifier


def _from_hub(name: str, offline: bool) -> Path:
    try:
        return hub.fetch(name, offline)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        cause = "--quick downloads nothing" if offline else f"the hub did not deliver it ({first_line(error)})"
        raise InputError(
            f"--model: {name} is neither a local path nor in the cache, and {cause}. Check the name, or put the "
            f"repository's configs and {locate.SAFETENSORS} in {locate.BY_HAND / name}"
        ) from None
