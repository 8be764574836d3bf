"""A state dict is loaded into the architecture that the user names. Every tensor must find its place."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vitspur import files
from vitspur.classifiers import cards, picking, preprocessing, torch_architectures, torch_model
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import Origin
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.options import ModelOptions
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.classifiers.torch_architectures import Architecture
from vitspur.classifiers.torch_model import TorchModel
from vitspur.errors import InputError, first_few
from vitspur.weights import checkpoints
from vitspur.weights.checkpoints import StateDict

# No network has a layer of this width, so that one built for as many classes shows which layers are its heads.
ODD_WIDTH = 1237
# Tensors that have no say in a trained network's answers.
FOR_TRAINING = re.compile(r".*num_batches_tracked|(AuxLogits|aux[12])\..*")
OF_THE_TRAINER = re.compile(r"[^.]*(loss|criterion|metric|acc|auc|auroc|f1|class_weight|pos_weight|n_averaged|step).*")


class MismatchError(InputError):
    pass


class Loaded(NamedTuple):
    architecture: Architecture
    network: Any
    num_outputs: int
    copies: Sequence[StateDict]  # that are all the same, with keys by the network's own names
    remark: str


class StateDictModel(TorchModel):
    checkpoint: Any  # all that the file holds
    copies: Sequence[StateDict]  # of the network's tensors within it


def read(path: Path, options: ModelOptions, given: Preprocessing | None) -> StateDictModel:
    torch = import_optional("torch", "timm", f"{path.name} needs torch")
    checkpoint = checkpoints.load(path)
    if not given:
        raise InputError(f"{path} does not say how its images are prepared. Give flags such as {preprocessing.FLAGS}")
    fitting = []
    mismatches = []
    for architecture in torch_architectures.named(options.architecture):
        try:
            fitting.append(_loaded(architecture, checkpoint, path, options.weights_key))
        except MismatchError as error:
            mismatches.append(f"It is no {architecture}: {error}.")
    if not fitting:
        raise InputError(
            f"{path} does not fit {torch_architectures.FLAG}. {' '.join(mismatches)} For a network of your own, give "
            "the module to vitspur.audit with its transform, or call it in a function: --model=file.py:name."
        )
    for each in fitting:
        each.architecture.check_stated()
    loaded = fitting[0]
    steps = torch_model.fitted_to(loaded.network, given, path.name)
    _check_that_they_agree(fitting, steps)
    device = torch_model.to_the_best_device(loaded.network)

    def cache_key() -> str:
        setting = [str(loaded.architecture), loaded.copies[0].place, repr(steps), str(torch.__version__), device]
        return files.digest([files.sha256(path), *setting])

    runs = f"run as {loaded.architecture}{loaded.remark}"
    card = Card(path.name, runs, preprocessing=steps, outputs="logits", is_repeatable=True)
    card = cards.with_config(card, _stated_names(checkpoint, path), loaded.num_outputs, path)
    model = StateDictModel(card, loaded.network, steps, cache_key)
    model.origin = Origin("state_dict", path)
    model.checkpoint = checkpoint
    model.copies = loaded.copies
    return model


def _loaded(architecture: Architecture, checkpoint: Any, path: Path, place: str) -> Loaded:
    network = architecture.build(ODD_WIDTH).eval()
    wanted = network.state_dict()
    heads = [name.removesuffix(".weight") for name, tensor in wanted.items() if _is_a_heads(name, tensor)]
    every_copy = checkpoints.state_dicts(checkpoint, wanted)
    if not (every_copy and heads):
        raise MismatchError(f"it has no tensor {next(iter(wanted))}")
    copies = _chosen(every_copy, place, path)
    moved = _moved_head(heads[-1], copies[0].keys)
    if moved:
        copies = [_renamed(each, moved, heads[-1]) for each in copies]
    tensors = copies[0].tensors

    others = {key for each in every_copy if each.holder is copies[0].holder for key in each.keys.values()}
    strays = [key for key in checkpoints.tensor_keys(copies[0].holder) if key not in others]
    strays += [name for name in tensors if name not in wanted and not FOR_TRAINING.fullmatch(name)]
    if strays := [name for name in strays if not OF_THE_TRAINER.fullmatch(name.lower())]:
        raise MismatchError(f"it also has {first_few(strays, 3)}")
    if absent := [name for name in wanted if name not in tensors and not FOR_TRAINING.fullmatch(name)]:
        raise MismatchError(f"it lacks {first_few(absent, 3)}")

    _take_the_files_sizes(network, heads, tensors)
    state = network.state_dict()
    for name in [name for name in state if name in tensors]:
        if state[name].shape != tensors[name].shape:
            raise MismatchError(f"its {name} is {tuple(tensors[name].shape)}, and not {tuple(state[name].shape)}")
        state[name] = tensors[name]
    network.load_state_dict(state)
    remark = f", with {moved} as its head and only dropout taken to stand beside that" if moved else ""
    return Loaded(architecture, network, len(tensors[f"{heads[-1]}.weight"]), copies, remark)


def _is_a_heads(name: str, tensor: Any) -> bool:
    return name.endswith(".weight") and tensor.ndim > 1 and len(tensor) == ODD_WIDTH


def _chosen(copies: Sequence[StateDict], place: str, path: Path) -> list[StateDict]:
    def are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
        return first.keys() == second.keys() and all(tensor.equal(second[name]) for name, tensor in first.items())

    chosen = [each for each in copies if not place or f"{each.place}.".startswith(f"{place}.")]
    if not chosen or not all(are_equal(chosen[0].tensors, other.tensors) for other in chosen[1:]):
        places = [each.place for each in copies]
        raise InputError(
            f"{path} holds the network's weights under {first_few([repr(each) for each in places])}. "
            f"Name those that you use, as in --weights-key={places[-1]}."
        )
    return chosen


def _moved_head(head: str, names: Mapping[str, str]) -> str:
    """Returns `fc.1` if the file has that for `fc`, as after `fc = Sequential(Dropout(), Linear())`; or the reverse."""
    if f"{head}.weight" in names:
        return ""
    stem = re.escape(re.sub(r"\.\d+$", "", head))
    layers = [name.removesuffix(".weight") for name in names if re.fullmatch(rf"{stem}(\.\d+)*\.weight", name)]
    return layers[0] if len(layers) == 1 else ""


def _renamed(state: StateDict, old: str, new: str) -> StateDict:
    keys = {re.sub(rf"^{re.escape(old)}(?=\.(weight|bias)$)", new, name): key for name, key in state.keys.items()}
    return state._replace(keys=keys)


def _take_the_files_sizes(network: Any, heads: Sequence[str], tensors: Mapping[str, Any]) -> None:
    """Gives the heads as many outputs as the file has, and the first layer one channel if it has one."""
    import torch

    for head in [head for head in heads if f"{head}.weight" in tensors]:
        layer = network.get_submodule(head)
        count = len(tensors[f"{head}.weight"])
        layer.weight = torch.nn.Parameter(torch.empty(count, *layer.weight.shape[1:]))
        if layer.bias is not None:
            layer.bias = torch.nn.Parameter(torch.empty(count))
    name, first = torch_model.first_convolution(network)
    if first is not None and tensors[f"{name}.weight"].shape[1:2] == (1,):
        first.weight = torch.nn.Parameter(first.weight[:, :1].clone())
        first.in_channels = 1


def _check_that_they_agree(fitting: Sequence[Loaded], steps: Preprocessing) -> None:
    """Both libraries may have a network of that name, with the very same tensors."""
    if len(fitting) == 1:
        return
    noise = steps(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)))
    first, second = (picking.as_array(torch_model.run(each.network, [noise])) for each in fitting)
    if not np.allclose(first, second, 1e-3, 1e-3 * np.abs(first).max()):
        one, other = (each.architecture for each in fitting)
        raise InputError(f"{one} and {other} both fit, and give other scores. Name one as {torch_architectures.FLAG}.")


def _stated_names(checkpoint: Any, path: Path) -> dict[str, Any]:
    """Returns the classes' names as a config would have them, if the checkpoint lists them."""
    keys = [key for key in cards.NAME_KEYS if isinstance(checkpoint.get(key), list | tuple | dict)]
    return {"id2label": cards.by_number(checkpoint[keys[0]], f"{path}: its {keys[0]}")} if keys else {}
