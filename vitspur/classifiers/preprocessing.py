"""A model's preprocessing is read from its own config or from flags. It is never guessed."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from vitspur.classifiers.options import ModelOptions
from vitspur.config import RANGES
from vitspur.data.formats.framing import Framing
from vitspur.errors import InputError, suggest
from vitspur.models.zoo import Normalisation
from vitspur.weights.pretrained import Pretrained, normalisation
from vitspur.weights.stated import PREPROCESSOR, PROCESSORS, processor, processor_kind
from vitspur.weights.stated import config as stated_config

FILE = PREPROCESSOR
FILTERS = {method.name.lower(): method for method in Image.Resampling}
FLAGS = "--resize=256 --crop=224 --filter=bilinear --mean=0.485,0.456,0.406 --std=0.229,0.224,0.225"
# The settings of transformers' processors that vitspur follows, and those that have no say in the pixels.
NORMALISING = {"do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std", "do_convert_rgb"}
FRAMING = {"do_resize", "size", "default_to_square", "square", "resample", "do_center_crop", "crop_size", "crop_pct"}
WITHOUT_EFFECT = re.compile(
    r"_.*|.*_type|processor_class|transformers_version|(input_)?data_format|device|return_tensors|disable_grouping"
)
UNSCALED = Normalisation((0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255))

Layout = Literal["NCHW", "NHWC", "NHW"]


class UnsupportedError(InputError):
    """vitspur cannot do this itself, but the model's own library may."""


@dataclasses.dataclass(frozen=True)
class InputForm:
    """Says in what form a network takes its pixels."""

    channels: int = 3
    layout: Layout = "NCHW"
    is_integer: bool = False  # They then run from 0 to 255, and it normalises them itself.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    framing: Framing
    normalisation: Normalisation  # of pixels from 0 to 1, in the order of the network's channels
    is_bgr: bool = False
    states_normalisation: bool = dataclasses.field(default=True, compare=False)
    form: InputForm = dataclasses.field(default=InputForm(), compare=False)

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Returns float32 pixels, in its form."""
        form = self.form
        framed = self.framing(image.convert("L").convert("RGB") if form.channels == 1 else image)
        pixels: np.ndarray = np.asarray(framed, np.float32)[..., :: -1 if self.is_bgr else 1]
        if not form.is_integer:
            mean, std = (np.array(values, np.float32) for values in dataclasses.astuple(self.normalisation))
            pixels = (pixels / 255 - mean) / std
        pixels = pixels[..., : form.channels]
        return {"NCHW": pixels.transpose(2, 0, 1), "NHWC": pixels, "NHW": pixels[..., 0]}[form.layout]

    def __str__(self) -> str:
        channels = self.form.channels
        mean, std = (
            ", ".join(f"{value:.4g}" for value in values[:channels])
            for values in dataclasses.astuple(self.normalisation)
        )
        colours = "made grey, " if channels == 1 else "turned to BGR, " if self.is_bgr else ""
        if self.form.is_integer or self.normalisation == UNSCALED:
            return f"{colours}{self.framing}, with pixels from 0 to 255"
        return f"{colours}{self.framing}, and normalised with mean {mean} and deviation {std}"

    def in_the_form(self, form: InputForm, name: str) -> "Preprocessing":
        mean, std = dataclasses.astuple(self.normalisation)
        if not (self.states_normalisation or form.is_integer):
            raise _lacking(["--mean", "--std"])
        if form.is_integer and (any(mean) or set(std) not in ({1}, set(UNSCALED.std))):
            raise InputError(
                f"{name} takes whole numbers, so it gets pixels from 0 to 255, and they cannot be normalised. Give "
                "--resize and --filter, without --mean and --std."
            )
        if form.channels == 1 and len({*mean}) + len({*std}) > 2:
            raise InputError(f"{name} takes one channel. Give one number as --mean, and one as --std.")
        return dataclasses.replace(self, form=form)


def squashing(size: int, normalise: Normalisation) -> Preprocessing:
    """Returns the preprocessing of vitspur's own runs: resize to a square, then normalise."""
    return Preprocessing(Framing((size, size), None, Image.Resampling.BILINEAR), normalise)


def from_flags(options: ModelOptions, may_take_integers: bool = False) -> Preprocessing | None:
    resize = options.resize
    crop = options.crop
    resample = options.filter
    if not any((resize, crop, resample, options.mean, options.std, options.max_pixel, options.channel_order)):
        return None
    states_normalisation = bool(options.mean or options.std or not may_take_integers)
    needed = {"--resize": resize, "--filter": resample}
    if states_normalisation:
        needed |= {"--mean": options.mean, "--std": options.std}
    if absent := [flag for flag, text in needed.items() if not text]:
        raise _lacking(absent)
    if resample.lower() not in FILTERS:
        raise InputError(f"--filter cannot be {resample!r}. {suggest(resample, FILTERS)}")
    if not all(re.fullmatch(r"\d{1,5}(x\d{1,5})?", text) for text in (resize, crop or "1")):
        raise InputError("--resize and --crop take pixels: 256 (for --resize, the shorter side), or 224x224.")
    sides, cropped = ([int(side) for side in text.split("x") if side] for text in (resize, crop))
    framing = Framing(
        (sides[0], sides[1]) if sides[1:] else sides[0],
        (cropped[0], cropped[-1]) if cropped else None,
        FILTERS[resample.lower()],
        rounds_offset=True,
    )
    steps = checked(framing, _normalisation(options) if states_normalisation else UNSCALED, Path("--resize and --crop"))
    return dataclasses.replace(steps, is_bgr=options.channel_order == "bgr", states_normalisation=states_normalisation)


def _lacking(flags: list[str]) -> InputError:
    return InputError(f"The preprocessing lacks {', '.join(flags)}. It is never guessed. For example: {FLAGS}")


def _normalisation(options: ModelOptions) -> Normalisation:
    where = Path("--mean and --std")
    given = normalisation(where, options.mean.split(","), options.std.split(","))
    if max(given.mean) > 1 and not options.max_pixel:
        raise InputError("--mean is above 1, and pixels run from 0 to 1. If yours run to 255, add --max-pixel=255.")
    white = int(options.max_pixel or 1)
    return normalisation(where, np.divide(given.mean, white), np.divide(given.std, white))


def of_weights(model: Pretrained) -> Framing | None:
    """Returns the resize and crop that the config beside the weights asks for, or None if it has none."""
    if not model.folder:
        return None
    config = stated_config(model.folder)
    if not _states_a_framing(model.folder, config):
        return None
    framing = stated(model.folder, config).framing
    height, width = framing.size or (0, 0)
    if height != width:
        raise UnsupportedError(f"The preprocessing in {model.folder} gives {height} x {width}, which is not square.")
    return framing


def _states_a_framing(folder: Path, config: dict[str, Any]) -> bool:
    if "pretrained_cfg" in config:
        return "crop_pct" in config["pretrained_cfg"]
    written = processor(folder)[1]
    has_defaults = processor_kind(written, str(config.get("model_type", ""))) in PROCESSORS
    return bool(written) and (has_defaults or not written.keys() <= NORMALISING)


def stated(folder: Path, config: dict[str, Any]) -> Preprocessing:
    """Returns what the folder's files say, in timm's form or in transformers'."""
    path, written = (folder / "config.json", {}) if "pretrained_cfg" in config else processor(folder)
    if not path.is_file():
        raise InputError(f"There is no {path}, and preprocessing is never guessed. Add it, or flags such as {FLAGS}")
    try:
        if "pretrained_cfg" in config:
            return _as_timm(path, config["pretrained_cfg"])
        return _as_transformers(path, written, str(config.get("model_type", "")))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UnsupportedError(f"Cannot follow {path}: {cause}. Mend it, or give flags such as {FLAGS}") from None


def _as_timm(path: Path, settings: dict[str, Any]) -> Preprocessing:
    channels, height, width = settings["input_size"]
    mode = settings.get("crop_mode", "center")
    if channels != 3 or mode not in ("center", "squash") or (height != width and mode == "center"):
        raise ValueError(f"crop_mode {mode} for an input of {channels} x {height} x {width} needs timm itself")
    sides = math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"])
    framing = Framing(
        sides if mode == "squash" else sides[0], (height, width), FILTERS[settings["interpolation"]], True
    )
    return checked(framing, normalisation(path, settings["mean"], settings["std"]), path)


def _as_transformers(path: Path, written: dict[str, Any], model_type: str) -> Preprocessing:
    named = written.get("image_processor_type") or written.get("feature_extractor_type") or ""
    kind = processor_kind(written, model_type)
    if named and kind not in PROCESSORS:
        raise ValueError(f"vitspur does not know what {named} does")
    # A file that names no processor has to say everything itself.
    unnamed = {"square": not ("crop_pct" in written or written.get("do_center_crop")), "resample": 2}
    settings = PROCESSORS.get(kind, unnamed) | {key: value for key, value in written.items() if value is not None}
    for key, value in settings.items():
        if value and key not in NORMALISING | FRAMING and not WITHOUT_EFFECT.fullmatch(key):
            raise ValueError(f"it sets {key}")
    if not settings.get("do_resize", True):
        raise ValueError("it does not resize")

    resize = _sides(settings["size"], settings.get("default_to_square", settings["square"]))
    crop = _sides(settings["crop_size"], square=True) if settings.get("do_center_crop") else None
    if "crop_pct" in settings and (kind == "convnext" or kind not in PROCESSORS) and isinstance(resize, int):
        if settings.get("do_center_crop"):
            raise ValueError("it sets both crop_pct and do_center_crop")
        # ConvNeXt's processor, which ResNet's is too, squashes from 384 px on.
        crop = resize, resize
        resize = int(resize / settings["crop_pct"]) if resize < 384 else crop
    if isinstance(crop, int):
        raise ValueError("its crop_size has no height and width")
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0, 1)
    scale = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    normalise = normalisation(path, np.divide(mean, scale), np.divide(std, scale))
    return checked(Framing(resize, crop, Image.Resampling(settings["resample"])), normalise, path)


def _sides(size: Any, square: bool) -> int | tuple[int, int]:
    if isinstance(size, dict):
        given = {key: value for key, value in size.items() if value}
        if given.keys() not in ({"shortest_edge"}, {"height", "width"}):
            raise ValueError(f"it has a size of {given}")
        return given.get("shortest_edge") or (given["height"], given["width"])
    if isinstance(size, int):
        return (size, size) if square else size
    height, width = size
    return height, width


def checked(framing: Framing, normalise: Normalisation, where: Path) -> Preprocessing:
    limit = 2 * RANGES["data.image_size"][1]
    sides = [*np.ravel(framing.resize).tolist(), *(framing.crop or ())]
    if not all(isinstance(side, int) and 1 <= side <= limit for side in sides):
        raise InputError(f"{where}: each side must be a whole number of pixels, from 1 to {limit:,}.")
    if not framing.size:
        raise UnsupportedError(f"{where}: resizing the shorter side needs a crop too. To squash, give both sides.")
    return Preprocessing(framing, normalise)
