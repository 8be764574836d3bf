"""These are the package's functions: `train`, `load`, `audit`, `repair` and `compare`."""

import copy
import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from PIL import Image
from scipy.special import softmax

from vitspur import config_files, progress
from vitspur.audits import comparison, running
from vitspur.audits.request import Request
from vitspur.audits.running import Audit, Repair
from vitspur.classifiers.cards import both_names
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.classifiers.preprocessing import UnsupportedError, of_weights
from vitspur.config import CHOICES, OWN_FUNCTIONS, check_bit_depth, defaults, flatten, update, validate
from vitspur.data.crops import Augmentation
from vitspur.data.formats import depths, images, scores
from vitspur.data.formats.framing import Framing
from vitspur.devices import compiling, hardware
from vitspur.errors import InputError, suggest
from vitspur.models import zoo
from vitspur.models.layers import Params
from vitspur.models.rollout import rollout
from vitspur.models.vit import VisionTransformer
from vitspur.results import kept
from vitspur.results.run_folder import RunFolder
from vitspur.runs.finished import Run
from vitspur.shorthands import AUDIT_NAMES
from vitspur.training.losses import OwnLoss
from vitspur.weights import adapt, exported, loading, naming, stated
from vitspur.weights.pretrained import Pretrained

log = logging.getLogger(__name__)

ImageLike = str | os.PathLike[str] | Image.Image

# Inputs of any length go through the network this many at a time.
BATCH_SIZE = 16


class Prediction(NamedTuple):
    label: str
    probability: float


class Model:
    """Holds a network with its weights. `pixels` are always normalised float32, NHWC, as `preprocess` makes them."""

    def __init__(self, pretrained: Pretrained, framing: Framing | None = None) -> None:
        """Without a `framing`, pictures are squashed."""
        self._framing = framing
        self._not_single_label = _not_single_label(pretrained)
        self.network = pretrained.network
        self.params = jax.device_put(pretrained.params)
        self.image_size = pretrained.image_size
        self.class_names = pretrained.class_names or tuple(map(str, range(self.network.num_classes)))
        self.normalisation = pretrained.normalisation
        self.bit_depth = pretrained.bit_depth
        # The heads of Google's ImageNet-21k files are zeros.
        head = pretrained.params.get("head")
        self._has_head = head is not None and (pretrained.from_a_run or np.any(head["kernel"]))
        self._forward = compiling.inference(self.network.run, static_argnames=("features_only", "attention_metric"))
        self._rollout = compiling.jit(self._roll_out)

    def preprocess(self, pictures: Iterable[ImageLike]) -> np.ndarray:
        """Returns files or Pillow images, brought to the model's size and normalised."""
        framing = self._framing or (lambda image: images.squash(image, self.image_size))
        squares = np.stack([np.asarray(framing(self._open(picture))) for picture in pictures])
        return np.asarray(self.normalisation(squares))

    def predict(self, pictures: Iterable[ImageLike] | ImageLike) -> list[Prediction]:
        """Returns the likeliest class of each picture."""
        if self._not_single_label:
            raise InputError(self._not_single_label)
        remaining = iter([pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else pictures)
        names = both_names(self.class_names[0]) if len(self.class_names) == 1 else self.class_names
        predictions = []
        while batch := list(itertools.islice(remaining, BATCH_SIZE)):
            for probabilities in softmax(scores.for_each_class(self.logits(self.preprocess(batch))), axis=-1):
                predictions.append(Prediction(names[probabilities.argmax()], float(probabilities.max())))
        return predictions

    def logits(
        self, pixels: ArrayLike, attention_distance: int | None = None, attention_metric: str = "chebyshev"
    ) -> np.ndarray:
        """Returns the logits. With a distance, a patch attends only that far, in rows and columns or "euclidean"."""
        if not self._has_head:
            raise InputError("These weights were published without a head, so they give features but no classes.")
        if attention_distance is None:
            return self._run(self._forward, pixels)
        self._transformer()
        if attention_distance < 0:
            raise InputError(f"attention_distance is {attention_distance}, but must be 0 or more. None is no mask.")
        if attention_metric not in (metrics := CHOICES["eval.attention_metric"]):
            raise InputError(f"attention_metric cannot be {attention_metric!r}. {suggest(attention_metric, metrics)}")
        masking = {"attention_distance": attention_distance, "attention_metric": attention_metric}
        return self._run(self._forward, pixels, **masking)

    def features(self, pixels: ArrayLike) -> np.ndarray:
        """Returns the head's input."""
        return self._run(self._forward, pixels, features_only=True)

    def rollout(self, pixels: ArrayLike) -> np.ndarray:
        """Returns attention rollout, (batch, tokens, tokens), with the class token first."""
        return self._run(self._rollout, pixels)

    def _roll_out(self, params: Params, pixels: jax.Array) -> jax.Array:
        network = self._transformer()
        return rollout(network.attention(params, pixels), network.registers)

    def _open(self, picture: ImageLike) -> Image.Image:
        try:
            return depths.decode(picture if isinstance(picture, Image.Image) else Path(picture), self.bit_depth)
        except images.UNREADABLE as error:
            raise InputError(f"Cannot read the image {picture}: {error}") from None

    def _transformer(self) -> VisionTransformer:
        if reason := self.network.family.why_no_rollout:
            raise InputError(f"The model {reason}, so there is nothing to mask or roll out.")
        return cast(VisionTransformer, self.network)

    def _run(self, function: Callable[..., jax.Array], pixels: ArrayLike, **options: object) -> np.ndarray:
        pixels = np.asarray(pixels)
        size = self.image_size
        sides = (size, size) if self.network.family.has_attention else pixels.shape[1:3]
        if pixels.ndim != 4 or pixels.shape[1:] != (*sides, 3) or not pixels.size or pixels.dtype.kind in "iub":
            raise InputError(
                f"Pixels must be normalised floats of shape (batch, {size}, {size}, 3), "
                f"not {pixels.dtype} {pixels.shape}. Model.preprocess makes them; `image_size=` sets the size."
            )
        batches = np.split(pixels.astype(np.float32, copy=False), range(BATCH_SIZE, len(pixels), BATCH_SIZE))
        return np.concatenate([function(self.params, batch, **options) for batch in batches])


def load(
    name: str | os.PathLike[str],
    weights: str | os.PathLike[str] = "",
    image_size: int | None = None,
    precision: str = "float32",
    bit_depth: int = 0,
    preprocessing: str = "own",
) -> Model:
    """Returns a model with the head that its weights file has.

    Args:
        name: as `model.name`, such as "vit_b16", a hub name or a model's folder. An export is one.
        weights: a path, URL, hub name or export, or "random". By default the model's published weights.
        image_size: in pixels. By default the size that the weights were made for.
        precision: "float32" (in full, on every device), "bfloat16" or "auto".
        bit_depth: the bits that 16-bit images use. By default an export's own, and else each file's.
        preprocessing: "own", the default, resizes and crops as the weights' config says, and squashes if there is
            none. "squash" always does, as vitspur's runs do.
    """
    if preprocessing not in ("", "own", "squash"):
        raise InputError(f"preprocessing cannot be {preprocessing!r}. {suggest(preprocessing, ('own', 'squash'))}")
    check_bit_depth(bit_depth, "bit_depth")
    if precision not in CHOICES["precision"]:
        raise InputError(f"precision cannot be {precision!r}. {suggest(precision, CHOICES['precision'])}")
    if not isinstance(name, str):  # A path is never a model's name.
        name = str(Path(name).expanduser().absolute())
    weights = os.fspath(weights or "")
    if (
        name in zoo.MODELS
        and not weights
        and (Path(name) / exported.WEIGHTS).is_file()
        and exported.stored_description(Path(name))
    ):
        raise InputError(f"{name} is both a model's name and an export here. Write ./{name}, or rename that folder.")
    if image_size is not None:
        naming.check_image_size(name, image_size)
    pretrained, _ = loading.load(name, weights)
    framing = None if preprocessing == "squash" else _own_framing(pretrained)
    own_size = framing.size[0] if framing and framing.size else pretrained.usual_size or pretrained.image_size
    image_size = image_size or (pretrained.image_size if pretrained.network.family.runs_at_its_grid else own_size)
    framing = framing.scaled(image_size / own_size) if framing else None
    zoo.check_image_size(pretrained.network, name, image_size)
    pretrained = adapt.with_image_size(pretrained, image_size)
    pretrained = adapt.with_settings(pretrained, dtype=np.dtype(hardware.compute_dtype(precision)))
    return Model(dataclasses.replace(pretrained, bit_depth=bit_depth or pretrained.bit_depth), framing)


def train(
    recipe: str | os.PathLike[str] | ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    config: Mapping[str, Any] | None = None,
    *,
    loss: OwnLoss | None = None,
    augmentation: Augmentation | None = None,
) -> Run:
    """Does what `vitspur train` does: it starts or resumes the run, or returns it if it is finished.

    Args:
        recipe: as `--config`, a shipped config's name or a file; or a config itself, which is left as it is.
        workdir: by default below `runs/`.
        config: values by config key, such as {"train.steps": 100}.
        loss: from a batch's logits, labels and groups, as JAX arrays, to one loss for each example.
        augmentation: from a Pillow image and a NumPy `Generator` to an image, in place of the recipe's crop.
    """
    # Not above: `load` and `audit` need not wait for the training stack.
    from vitspur.runs.experiment import Experiment
    from vitspur.training import own_functions

    if isinstance(recipe, ConfigDict) and workdir is None:
        raise InputError("vitspur.train needs a workdir for a config that has no file to name it after.")
    settings = copy.deepcopy(recipe) if isinstance(recipe, ConfigDict) else config_files.of_a_run(os.fspath(recipe))
    changes = dict(config or {})
    given: dict[str, Any] = {"train.loss": loss, "data.augmentation": augmentation}
    for key in OWN_FUNCTIONS:
        if given[key] is not None and key in changes:
            raise InputError(f"{key} is in `config`, and is also given as {OWN_FUNCTIONS[key]}=. Leave one out.")
        value = changes.pop(key, given[key])
        given[key] = value if callable(value) else None
        if value is not None:
            changes[key] = own_functions.setting_for(value) if callable(value) else value
    update(settings, _as_settings(changes))
    validate(settings)
    place = Path("runs", Path(str(recipe)).stem) if workdir is None else os.fspath(workdir)
    kept.keep(RunFolder(place).stored_config(), settings, changes)
    functions = own_functions.OwnFunctions(given["train.loss"], given["data.augmentation"])
    experiment = Experiment(settings.lock(), place, progress.logged, functions=functions)
    return Run(json.loads(json.dumps(experiment.run())), experiment.folder.path)


def audit(
    model: ModelLike | None,
    data: str | os.PathLike[str],
    attributes: Sequence[str] | str | None = None,
    workdir: str | os.PathLike[str] | None = None,
    quick: bool = False,
    *,
    predictions: str | os.PathLike[str] = "",
    config: Mapping[str, Any] | None = None,
    write_training_data: str | os.PathLike[str] = "",
    review: str | os.PathLike[str] = "",
    **options: Any,
) -> Audit:
    """Returns the audit of a model on `data`, and writes it to `workdir`.

    Args:
        model: as `--model`, a function from a list of Pillow RGB images to their scores, or a `torch.nn.Module` with
            its `transform`. With None, `predictions` are audited, or else a frozen backbone's head is cross-validated.
        data: as `--data`.
        attributes: the columns to try. By default the one called attribute, if there is one.
        workdir: by default below `audits/`.
        quick: whether to give only what the predictions alone can show, and download nothing.
        predictions: a CSV of `path,prediction`, with a score column for each class if there are scores.
        config: values by config key, such as {"data.pairs": "pairs.csv"}.
        write_training_data: a new folder for weights, groups and edited images, to retrain the model on.
        review: the `review.json` that a report's page saved.
        options: the command's other flags, such as unit_column="patient" or class_map={"151-268": "dog"}.
    """
    asked = {"quick": quick, "training_data": os.fspath(write_training_data), "review": os.fspath(review)}
    return _run(model, data, attributes, workdir, predictions, config, options, asked)


def repair(
    model: ModelLike | None,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    attributes: Sequence[str] | str | None = None,
    workdir: str | os.PathLike[str] | None = None,
    quick: bool = False,
    *,
    review: str | os.PathLike[str] = "",
    tune: int = 0,
    predictions: str | os.PathLike[str] = "",
    config: Mapping[str, Any] | None = None,
    **options: Any,
) -> Repair:
    """Writes the model to `output` with a new head, and returns its audit. The other arguments are `audit`'s.

    If nothing is clearly better, no model is written and the result's `output` is None. For a function or
    `predictions`, `output` gets data to retrain on. `tune` is the number of last blocks to train too. The result's
    `model` is the repaired copy of a `torch.nn.Module`.
    """
    if not os.fspath(output):
        raise InputError("vitspur.repair needs an output folder.")
    asked = {"quick": quick, "output": os.fspath(output), "review": os.fspath(review), "tune": int(tune)}
    return cast(Repair, _run(model, data, attributes, workdir, predictions, config, options, asked))


def _run(
    model: ModelLike | None,
    data: str | os.PathLike[str],
    attributes: Sequence[str] | str | None,
    workdir: str | os.PathLike[str] | None,
    predictions: str | os.PathLike[str],
    config: Mapping[str, Any] | None,
    options: dict[str, Any],
    asked: Mapping[str, Any],
) -> Audit:
    """`asked` has the request's further fields."""
    function = "repair" if "output" in asked else "audit"
    of_model = [field.name for field in dataclasses.fields(ModelOptions)]
    for name in options.keys() - {*AUDIT_NAMES, *of_model}:
        raise InputError(f"vitspur.{function} takes no {name}. {suggest(name, [*AUDIT_NAMES, *of_model])}")
    if attributes is not None:
        options["attribute_column"] = attributes or "none"
    changes = {AUDIT_NAMES[name]: value for name, value in options.items() if name in AUDIT_NAMES} | dict(config or {})
    changes = _as_settings(changes)
    described = {name: _as_option(name, options[name]) for name in options.keys() & of_model}
    request = Request(
        data=os.fspath(data),
        model=model,
        predictions=os.fspath(predictions),
        options=ModelOptions(**described),
        workdir=None if workdir is None else os.fspath(workdir),
        **asked,
    )
    done = running.run(request, changes)
    for warning in done.results["warnings"]:
        log.warning(warning)
    return done


def compare(first: Audit | str | os.PathLike[str], second: Audit | str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the figures of two audits or runs on the same images, with paired intervals for their differences."""
    return comparison.compare(_folder_of(first), _folder_of(second))


def _folder_of(done: Audit | str | os.PathLike[str]) -> Path:
    return done.workdir if isinstance(done, Audit) else Path(done).expanduser()


def _as_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _as_setting(value, flatten(defaults()).get(key)) for key, value in values.items()}


def _as_setting(value: Any, default: Any) -> Any:
    if isinstance(value, np.generic):  # as from a grid that NumPy made
        value = value.item()
    if isinstance(default, tuple):
        return tuple(filter(None, value.split(",")) if isinstance(value, str) else value)
    return _as_text(value, ",") if isinstance(default, str) else value


def _as_option(name: str, value: Any) -> Any:
    if name in ("multi_label", "transform"):
        return value
    return _as_text(value, ";" if name == "class_names" else ",")


def _as_text(value: Any, separator: str) -> str:
    """Returns an argument as its flag would have it."""
    if isinstance(value, Mapping):
        return "".join(f"{key}={_as_text(item, '|')};" for key, item in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return separator.join(map(str, value))
    return "" if value is None else str(value)


def _own_framing(model: Pretrained) -> Framing | None:
    try:
        return of_weights(model)
    except UnsupportedError as error:
        raise InputError(
            f'{error}\n`vitspur predict` runs such a model in its own library. Here, preprocessing="squash" ignores '
            "the config."
        ) from None


def _not_single_label(model: Pretrained) -> str:
    if not model.folder:
        return ""
    config = stated.config(model.folder)
    return stated.single_label_problem(config, model.network.num_classes, model.folder / stated.CONFIG)
