"""Other architectures run through transformers or timm. No code or pickle from the model's folder is ever run."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vitspur import files
from vitspur.classifiers import cards, preprocessing, torch_model
from vitspur.classifiers.cards import Card
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.classifiers.torch_model import TorchModel
from vitspur.errors import InputError, first_few, first_line
from vitspur.weights import stated, tensor_files
from vitspur.weights.locate import SAFETENSORS

# Through these, transformers would fetch kernels or open weights of another format.
REDIRECTS = ("attn_implementation", "experts_implementation", "transformers_weights", "quantization_config")
PLAIN = (None, "eager", "sdpa")
LOCAL = {"trust_remote_code": False, "local_files_only": True}
CLASSIFIER = "AutoModelForImageClassification"

Prepare = Callable[[Image.Image], Any]


class Loaded(NamedTuple):
    network: Any
    prepare: Prepare  # the library's own preprocessing
    num_outputs: int
    runs: str


def read(name: str, folder: Path, config: dict[str, Any], given: Preprocessing | None, why: str) -> TorchModel:
    """Returns the model as its library runs it. `why` says what keeps it from running in JAX."""
    loaded = load(name, folder, config, bool(given), why)
    device = torch_model.to_the_best_device(loaded.network)
    steps = given and torch_model.fitted_to(loaded.network, given, name)

    def cache_key() -> str:
        weights = tensor_files.sha256(tensor_files.in_folder(folder) or folder / SAFETENSORS)
        configs = [files.sha256(path) for path in sorted(folder.glob("*config.json"))]
        return files.digest([weights, configs, repr(steps), loaded.runs, device])

    card = Card(name, loaded.runs, preprocessing=steps, outputs="logits", is_repeatable=True)
    card = cards.with_config(card, config, loaded.num_outputs, folder / "config.json")
    return TorchModel(card, loaded.network, steps or loaded.prepare, cache_key)


def load(
    name: str,
    folder: Path,
    config: dict[str, Any],
    has_flags: bool,
    why: str,
    kind: str = CLASSIFIER,
    supplied: Mapping[str, Any] = MappingProxyType({}),
) -> Loaded:
    """`kind` is a class of transformers. The folder may lack the tensors that are `supplied`, or have other shapes."""
    library = "timm" if "pretrained_cfg" in config else "transformers"
    _refuse_code_and_pickles(folder, config)
    import_optional("torch", library, f"{why.rstrip('.')}. It needs torch")
    module = import_optional(library, library, f"{why.rstrip('.')}. It needs {library}")
    with explained(name, library):
        if library == "timm":
            network, prepare = _from_timm(module, folder, config, has_flags, supplied)
        else:
            network, prepare = _from_transformers(module, folder, config, has_flags, kind, supplied)
    runs = f"run by {library} {module.__version__}"
    if not has_flags:
        runs += ", with that library's own preprocessing"
    return Loaded(network, prepare, network.num_classes if library == "timm" else network.config.num_labels, runs)


def _redirects(node: Any) -> Iterator[str]:
    """Yields the keys, at any depth, that are set to other kernels or weights."""
    if not isinstance(node, dict):
        return
    for key, value in node.items():
        if any(word in key for word in REDIRECTS) and value and value not in PLAIN:
            yield key
        else:
            yield from _redirects(value)


def _refuse_code_and_pickles(folder: Path, config: dict[str, Any]) -> None:
    index = folder / f"{SAFETENSORS}.index.json"
    shards = files.read_json(index).get("weight_map", {}).values() if index.exists() else ()
    odd = [key for key in _redirects(config) if not key.endswith("_autoset")]
    odd += [str(shard) for shard in shards if not str(shard).endswith(".safetensors")]
    odd += [key for key in config.get("model_args") or {} if re.search("pretrained|checkpoint|weights", key)]
    if odd:
        raise InputError(
            f"{folder} has {first_few(odd, 3)}, with which its library could run code or open a pickle. "
            "Load the model in a function of your own, and give that as --model=file.py:name."
        )


@contextlib.contextmanager
def explained(name: str, library: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # These libraries raise all kinds.
        raise InputError(
            f"{library} cannot load {name}: {' '.join(str(error).split())[:400] or first_line(error)}\n"
            "A repository's own code is never run. If it needs that, give a function as --model=file.py:name."
        ) from None


def _from_timm(
    timm: Any, folder: Path, config: dict[str, Any], has_flags: bool, supplied: Mapping[str, Any]
) -> tuple[Any, Prepare]:
    from safetensors.torch import load_file

    settings = config["pretrained_cfg"]
    parts = tensor_files.parts(tensor_files.in_folder(folder) or folder / SAFETENSORS)
    tensors = {key: tensor for part in parts for key, tensor in load_file(part).items()}
    weights = {name: tensors[key] for key, name in tensor_files.plain_names(tensors, folder).items()} | dict(supplied)
    arguments: dict[str, Any] = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    arguments = {"num_classes": len(stated.class_names(config)) or settings.get("num_classes", 0)} | arguments
    arguments |= config.get("model_args") or {}
    if not arguments["num_classes"]:
        raise InputError(f"{folder} has no head, so it gives no classes.")
    # Some architectures are built otherwise when they are pretrained. Only the settings that shape a network go in,
    # and not through `create_model`: the others could name a pickle or a repository.
    shaping = {key: settings[key] for key in ("input_size", "fixed_input_size") if key in settings}
    build = timm.models.model_entrypoint(str(config["architecture"]).partition(".")[0])
    model = build(pretrained=True, pretrained_cfg=shaping | {"state_dict": weights}, **arguments)
    if not has_flags and (absent := {"input_size", "interpolation", "crop_pct", "mean", "std"} - settings.keys()):
        raise InputError(f"{folder / 'config.json'} lacks {', '.join(sorted(absent))}. Give {preprocessing.FLAGS}")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    mode = "L" if settings.get("input_size", [3])[0] == 1 else "RGB"
    return model, lambda image: transform(image.convert(mode)).numpy()


def _from_transformers(
    transformers: Any, folder: Path, config: dict[str, Any], has_flags: bool, kind: str, supplied: Collection[str]
) -> tuple[Any, Prepare]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not has_flags and not stated.processor(folder)[0].is_file():
        preprocessing.stated(folder, config)
    if kind in (config.get("auto_map") or {}):
        raise InputError(f"{folder} comes with code of its own, which is never run. Give --model=file.py:name.")
    model, loading = getattr(transformers, kind).from_pretrained(
        folder,
        use_safetensors=True,
        output_loading_info=True,
        dtype="float32",
        ignore_mismatched_sizes=bool(supplied),
        **LOCAL,
    )
    random = {*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}
    if absent := sorted(random - set(supplied)):  # transformers has filled them with random numbers.
        raise InputError(f"{folder} has no weights for {first_few(absent, 3)}. Give a model with a trained head.")
    if has_flags:
        return model, np.asarray
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL)
    return model, lambda image: processor(image, return_tensors="pt")["pixel_values"][0].numpy()
