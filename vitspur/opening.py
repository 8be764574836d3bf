"""Whatever `--model` names is opened here, with its own head, class names and preprocessing."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np

from vitspur import download, files
from vitspur.classifiers import (
    cards,
    in_jax,
    in_module,
    in_onnx,
    in_python,
    in_state_dict,
    in_torch,
    naming,
    preprocessing,
    with_adapter,
    zero_shot,
)
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import Origin
from vitspur.classifiers.naming import NEEDS_ITS_ARCHITECTURE, OTHER_WAYS, PICKLE
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.classifiers.outside import Execution, OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.preprocessing import Preprocessing, UnsupportedError
from vitspur.classifiers.zero_shot import ZeroShot
from vitspur.errors import InputError, first_line, suggest
from vitspur.models import zoo
from vitspur.results.run_folder import RunFolder
from vitspur.runs import export, stored_model
from vitspur.weights import adapt, exported, hub, loading, locate, stated, tensor_files
from vitspur.weights.naming import shareable

CHOICES = {
    "outputs": ("logits", "probabilities"),
    "head": ("refitted", "trained"),
    "max_pixel": ("1", "255"),
    "channel_order": ("rgb", "bgr"),
}
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?")


def open_model(model: ModelLike, options: ModelOptions, execution: Execution, offline: bool = False) -> OutsideModel:
    for name, choices in CHOICES.items():
        value = getattr(options, name)
        if value and value not in choices:
            raise InputError(f"--{name.replace('_', '-')} cannot be {value!r}. {suggest(value, choices)}")
    if options.head and not is_run(model):
        raise InputError("--head picks among a run's heads, and --model is no run's folder.")
    if options.weights_key and not options.architecture:
        raise InputError("--weights-key picks among a checkpoint's state dicts, and goes with --architecture.")
    if options.transform and not in_module.is_module(model):
        raise InputError("A transform goes with a torch.nn.Module. A function prepares its images itself.")
    text = "" if callable(model) else os.fspath(model)
    naming.check(text, options)
    given = preprocessing.from_flags(options, may_take_integers=_is_onnx(text))

    if callable(model):
        classifier = in_python.of(model, options.transform, given)
    elif is_run(model):
        classifier = _from_run(text, options.head)
    else:
        classifier = _open(text, options, given, offline)
    classifier.card = _with_options(classifier, options, given)
    classifier.execution = execution
    return classifier


def _is_onnx(text: str) -> bool:
    path = Path(text).expanduser()
    is_its_folder = bool(text) and any(path.glob("*.onnx")) and not tensor_files.in_folder(path)
    return is_its_folder or path.suffix.lower() == ".onnx"


def _with_options(classifier: OutsideModel, options: ModelOptions, given: Preprocessing | None) -> Card:
    card = classifier.card
    if given and card.preprocessing != given:
        raise InputError(f"{card.name} does its own preprocessing, so it takes no --resize or the like.")
    if options.outputs and card.outputs not in ("", options.outputs):
        raise InputError(f"{card.name} gives {card.outputs}. Leave out --outputs.")
    if options.prompt and not isinstance(classifier, ZeroShot):
        raise InputError(f"--prompt is for CLIP or SigLIP without a head, and {card.name} is neither.")
    card = dataclasses.replace(
        card,
        outputs=card.outputs or options.outputs,
        scores_key=options.scores_key,
        is_multi_label=card.is_multi_label or options.multi_label,
    )
    card = cards.with_users_names(card, options.class_names)
    if card.is_multi_label and card.has_one_output:
        raise InputError(f"{card.name} has a single output, and so one label. Leave out --multi-label.")
    return card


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


def _open(text: str, options: ModelOptions, given: Preprocessing | None, offline: bool) -> OutsideModel:
    path = Path(text).expanduser()
    if options.architecture:
        return in_state_dict.read(path, options, given)
    if function := naming.FUNCTION.fullmatch(text):
        return in_python.read(Path(function[1]).expanduser(), function[2] or "", given)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        return in_onnx.read(path, given, options.scores_key)
    if text in zoo.MODELS:
        if (path / exported.WEIGHTS).is_file():
            raise _both_name_and_folder(text)
        if offline:
            check_at_hand(text, "")
        return _ours(text, text, "")
    if path.is_file() and path.name in stated.ADAPTER_WEIGHTS:
        path = path.parent
    elif path.is_file() and path.suffix.lower() in (".safetensors", ".json"):
        if tensor_files.whole(path) != tensor_files.in_folder(path.parent):
            raise InputError(f"--model: {text} is not the weights of a library's folder. {NEEDS_ITS_ARCHITECTURE}")
        path = path.parent
    if path.is_dir():
        return _from_folder(path.resolve().name, path, options, given, offline)
    if HUB_NAME.fullmatch(text) and not path.exists():
        return _from_folder(text, _from_hub(text, offline), options, given, offline)
    raise InputError(
        f"--model: {text} is neither an export's, a run's or a library's folder, nor a hub name, an ONNX file, "
        f"file.py:name or a model's name. {suggest(text, zoo.MODELS)}"
    )


def _from_folder(
    name: str, folder: Path, options: ModelOptions, given: Preprocessing | None, offline: bool
) -> OutsideModel:
    if (folder / stated.ADAPTER).is_file():
        return with_adapter.read(name, folder, _base_of(folder, options.base_model, offline), given)
    if options.base_model:
        raise InputError(f"{with_adapter.FLAG} goes with an adapter, and {name} has no {stated.ADAPTER}.")
    if described := exported.stored_description(folder):
        return _ours(name, str(described.get("model")), str(folder.absolute()))
    stated.refuse_adapter(folder)
    if not any(folder.glob("model.safetensors*")):
        onnx = list(folder.glob("*.onnx"))
        if len(onnx) == 1:
            return in_onnx.read(onnx[0], given, options.scores_key)
        pickles = [f"{path.name} {PICKLE}. " for path in folder.iterdir() if path.suffix in naming.PICKLES]
        raise InputError(f"--model: {name} has no {locate.SAFETENSORS}. {''.join(pickles[:1])}{OTHER_WAYS}")
    if not (folder / "config.json").is_file():
        raise InputError(
            f"{folder} has no config.json to say what {locate.SAFETENSORS} is. {NEEDS_ITS_ARCHITECTURE} Give the file "
            "itself as --model."
        )
    config = stated.config(folder)
    if not config.keys() & {"model_type", "pretrained_cfg"}:
        raise InputError(f"{folder / 'config.json'} was written by neither transformers nor timm. {OTHER_WAYS}")
    if zero_shot.is_one(config):
        return zero_shot.read(name, folder, config, given, options.prompt)
    try:
        classifier: OutsideModel = in_jax.read(name, folder, config, given)
    except UnsupportedError as reason:
        classifier = in_torch.read(name, folder, config, given, str(reason))
    classifier.origin = Origin("library", folder)
    return classifier


def _base_of(adapter: Path, named: str, offline: bool) -> Path:
    base = with_adapter.base_of(adapter, named)
    if Path(base).expanduser().is_dir():
        return Path(base).expanduser()
    if not HUB_NAME.fullmatch(base):
        raise InputError(
            f"{adapter / stated.ADAPTER}: its base, {base}, is no folder here and no hub name. "
            f"Give it as {with_adapter.FLAG}."
        )
    return _from_hub(base, offline, f"The base of {adapter / stated.ADAPTER}, or {with_adapter.FLAG}")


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


def _from_hub(name: str, offline: bool, setting: str = "--model") -> Path:
    if (locate.BY_HAND / name).is_dir():
        return locate.BY_HAND / name
    try:
        return hub.fetch(name, offline, zero_shot.tokenizer_files)
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if known := hub.explain(name, error):
            raise InputError(f"{setting}: {known}") from None
        cause = "--quick downloads nothing" if offline else f"the hub did not deliver it ({first_line(error)})"
        raise InputError(
            f"{setting}: {name} is neither a local path nor in the cache, and {cause}. Check the name, or put the "
            f"repository's configs and {locate.SAFETENSORS} in {locate.BY_HAND / name}"
        ) from None
