"""A LoRA adapter is applied to its base model by peft. Every tensor of the adapter must find its place."""

import contextlib
import dataclasses
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.classifiers import cards, in_torch, torch_model
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.classifiers.torch_model import TorchModel
from vitspur.errors import InputError, first_few
from vitspur.weights import checkpoints, stated, tensor_files

FLAG = "--base-model"
PREFIX = "base_model.model."
OF_LORA = re.compile(r"lora_|base_layer\.")
HEAD = re.compile(r"(.*\.)?(classifier|head|fc)(\.\d+|\.fc)?\.weight")


def base_of(folder: Path, named: str) -> str:
    """Returns the base model's folder or hub name. `named` is the user's."""
    if named:
        return named
    config = folder / stated.ADAPTER
    base = str(files.read_json(config).get("base_model_name_or_path") or "")
    if tensor_files.in_folder(folder):
        if base and Path(base).name not in ("", folder.resolve().name):
            raise InputError(
                f"{config} names the base {base}, but its folder has weights too, which may be that base or the merged "
                f"model. Give the base as {FLAG}={base} or {FLAG}={folder}; or move the adapter away."
            )
        return str(folder.absolute())
    if not base:
        raise InputError(f"{config} does not name its base model. Give its folder or hub name as {FLAG}.")
    beside = folder.absolute().parent / base
    return str(beside) if beside.is_dir() and not Path(base).exists() else base


def read(name: str, folder: Path, base: Path, given: Preprocessing | None) -> TorchModel:
    settings = files.read_json(folder / stated.ADAPTER)
    if str(settings.get("peft_type")).upper() != "LORA" or settings.get("megatron_config"):
        raise InputError(
            f"{folder / stated.ADAPTER} is of no plain LoRA adapter. Save the merged model (in peft, "
            "merge_and_unload), or load both in a function of your own: --model=file.py:name."
        )
    peft = import_optional("peft", "transformers", f"{folder / stated.ADAPTER} needs peft")
    weights = next(filter(Path.is_file, (folder / file for file in stated.ADAPTER_WEIGHTS)), None)
    if not weights:
        raise InputError(f"{folder} has {stated.ADAPTER}, but no {stated.ADAPTER_WEIGHTS[0]}. Fetch that too.")
    tensors = checkpoints.load(weights)
    whole = {key.removeprefix(PREFIX): tensor for key, tensor in tensors.items() if not OF_LORA.search(key)}

    config = _config(folder, base, whole)
    with _joined(folder, base, config) as joined:
        loaded = in_torch.load(name, joined, config, bool(given), "It has an adapter", supplied=whole)
    with in_torch.explained(name, "peft"), warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(loaded.network, peft.LoraConfig.from_pretrained(str(folder)))
        report = peft.set_peft_model_state_dict(adapted, tensors)
        odd = [key for key in report.unexpected_keys if "modules_to_save." not in key]  # It saves those biases twice.
        odd += [key for key in report.missing_keys if "lora_" in key]
        if odd:
            raise InputError(f"{weights} does not fit its base at {first_few(odd, 3)}. Name the right one as {FLAG}.")
        network = adapted.eval().merge_and_unload()
    torch_model.to_the_best_device(network)

    runs = f"a LoRA adapter that peft {peft.__version__} has merged into its base, {loaded.runs}"
    card = cards.Card(name, runs, outputs="logits", is_repeatable=True)
    card = cards.with_config(card, config, loaded.num_outputs, folder / stated.CONFIG)
    steps = given and torch_model.fitted_to(network, given, name)
    return TorchModel(dataclasses.replace(card, preprocessing=steps), network, steps or loaded.prepare)


def _config(folder: Path, base: Path, whole: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config beside the adapter, or else the base's. A new head does not have the base's classes."""
    config = stated.config(folder) or stated.config(base)
    if not config.keys() & {"model_type", "pretrained_cfg"}:
        raise InputError(f"{base} has no {stated.CONFIG} of transformers or timm. Name the base as {FLAG}.")
    heads = [tensor for name, tensor in whole.items() if HEAD.fullmatch(name)]
    if not heads or (folder / stated.CONFIG).is_file():
        return config
    count = len(heads[-1])
    config = {key: value for key, value in config.items() if key not in ("label2id", "label_names", "problem_type")}
    names = {str(number): f"LABEL_{number}" for number in range(count)}
    if "pretrained_cfg" in config:
        config["model_args"] = (config.get("model_args") or {}) | {"num_classes": count}
    return config | {"id2label": names}


@contextlib.contextmanager
def _joined(folder: Path, base: Path, config: Mapping[str, Any]) -> Iterator[Path]:
    """Yields a folder with the base's weights and the adapter's settings, but no adapter for transformers to apply."""
    weights = tensor_files.in_folder(base)
    if not weights:
        raise InputError(f"{base} has no {tensor_files.SAFETENSORS}. Name the adapter's base as {FLAG}.")
    processor, _ = stated.processor(folder if stated.processor(folder)[1] else base)
    with tempfile.TemporaryDirectory() as name:
        for path in filter(Path.is_file, {weights, *tensor_files.parts(weights), processor}):
            Path(name, path.name).symlink_to(path.absolute())
        files.write_json(Path(name, stated.CONFIG), dict(config))
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(name, str(base))) from None
