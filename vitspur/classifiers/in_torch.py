"""Other architectures run through transformers or timm. No code or pickle from the model's folder is ever run."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur import files
from vitspur.classifiers import cards, preprocessing, torch_head
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import LastLayer, NoLastLayerError, Tap
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError, first_few, first_line
from vitspur.weights import stated, tensor_files
from vitspur.weights.locate import SAFETENSORS

# Through these, transformers would fetch kernels or open weights of another format.
REDIRECTS = ("attn_implementation", "experts_implementation", "transformers_weights", "quantization_config")
PLAIN = (None, "eager", "sdpa")


class TorchModel(OutsideModel):
    heads: list[torch_head.Call]  # of its latest pass

    def last_layer(self) -> LastLayer:
        """It is known once the model has run."""
        if not self.heads:
            raise NoLastLayerError("its scores do not come straight from a linear layer")
        return torch_head.last_layer(self.heads)


def read(name: str, folder: Path, config: dict[str, Any], given: Preprocessing | None, why: str) -> TorchModel:
    """Returns the model as its library runs it. `why` says what keeps it from running in JAX."""
    library = "timm" if "pretrained_cfg" in config else "transformers"
    _refuse_code_and_pickles(folder, config)
    torch = import_optional("torch", library, f"{why.rstrip('.')}. It needs torch")
    module = import_optional(library, library, f"{why.rstrip('.')}. It needs {library}")
    load = _from_timm if library == "timm" else _from_transformers
    with _explained(name, library):
        model, own_preprocessing = load(module, folder, config, bool(given))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device).eval()
    torch.backends.cudnn.allow_tf32 = False

    count = model.num_classes if library == "timm" else model.config.num_labels
    watcher = torch_head.Watcher(model, count)

    def cache_key() -> str:
        weights = tensor_files.sha256(tensor_files.in_folder(folder) or folder / SAFETENSORS)
        configs = [files.sha256(path) for path in sorted(folder.glob("*config.json"))]
        return files.digest([weights, configs, repr(given), module.__version__, device])

    tap = Tap([], cache_key)

    def scores(pixels: list[np.ndarray]) -> np.ndarray:
        with torch.inference_mode():
            outputs = model(torch.from_numpy(np.stack(pixels)).to(device))
        logits = getattr(outputs, "logits", outputs).cpu().numpy()
        classifier.heads = watcher.heads(logits)
        if classifier.heads:
            tap.caught.append(torch_head.features(classifier.heads))
        return logits

    runs = f"run by {library} {module.__version__}"
    if not given:
        runs += ", with that library's own preprocessing"
    card = Card(name, runs, preprocessing=given, outputs="logits", is_repeatable=True)
    card = cards.with_config(card, config, count, folder / "config.json")
    classifier = TorchModel(card, scores, given or own_preprocessing)
    classifier.heads = []
    classifier.tap = tap
    return classifier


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
def _explained(name: str, library: str) -> Iterator[None]:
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
    timm: Any, folder: Path, config: dict[str, Any], has_flags: bool
) -> tuple[Any, Callable[[Image.Image], Any]]:
    from safetensors.torch import load_file

    settings = config["pretrained_cfg"]
    parts = tensor_files.parts(tensor_files.in_folder(folder) or folder / SAFETENSORS)
    tensors = {key: tensor for part in parts for key, tensor in load_file(part).items()}
    weights = {name: tensors[key] for key, name in tensor_files.plain_names(tensors, folder).items()}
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
    return model, lambda image: transform(image).numpy()


def _from_transformers(
    transformers: Any, folder: Path, config: dict[str, Any], has_flags: bool
) -> tuple[Any, Callable[[Image.Image], Any]]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    local = {"trust_remote_code": False, "local_files_only": True}
    if not has_flags and not stated.processor(folder)[0].is_file():
        preprocessing.stated(folder, config)
    if "AutoModelForImageClassification" in (config.get("auto_map") or {}):
        raise InputError(f"{folder} comes with code of its own, which is never run. Give --model=file.py:name.")
    model, loading = transformers.AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, dtype="float32", **local
    )
    if absent := sorted(loading["missing_keys"]):  # transformers has filled them with random numbers.
        raise InputError(f"{folder} has no weights for {first_few(absent, 3)}. Give a model with a trained head.")
    if has_flags:
        return model, np.asarray
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
    return model, lambda image: processor(image, return_tensors="pt")["pixel_values"][0].numpy()
