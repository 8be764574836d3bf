"""What an audit examines becomes a predictor: a model, its stored predictions, or heads on a frozen backbone."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur.auditing import class_order, stored_predictions
from vitspur.classifiers import opening
from vitspur.classifiers.opening import ModelLike, ModelOptions
from vitspur.data import image_sets, scanning, splitting, store
from vitspur.data.formats import class_map
from vitspur.data.formats.tables import as_text, line
from vitspur.data.records import Source
from vitspur.errors import InputError, first_few, without_folders
from vitspur.models import zoo
from vitspur.predictors.base import Predictor
from vitspur.predictors.cross_validated import CrossValidated
from vitspur.predictors.framed import FramedPredictor
from vitspur.predictors.function import FunctionPredictor
from vitspur.predictors.network import FlaxPredictor
from vitspur.predictors.outputs import UNCLEAR, Checked
from vitspur.predictors.stored import StoredPredictor
from vitspur.progress import Progress, unseen
from vitspur.report import titles
from vitspur.training import compiling, devices, runtime, sharding
from vitspur.weights import adapt, loading
from vitspur.weights.pretrained import Pretrained

FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    predictor: Predictor
    dataset: store.Dataset  # of the images to judge, all as the test split
    notes: Sequence[str]
    warnings: Callable[[], Sequence[str]] = list  # known once the predictor has run; it may then refuse
    files: dict[str, str] = dataclasses.field(default_factory=dict)


def of_predictions(path: Path, options: ModelOptions, config: ConfigDict, source: Source) -> Subject:
    found, notes = stored_predictions.read(
        path, source.records, source.classes, options.class_map, config.data.path_column
    )
    source = dataclasses.replace(source, classes=found.classes)
    # The images need not be here. One that is not has no digest.
    scans, _ = scanning.scan([Path(str(record.image)) for record in source.records], unseen)
    dataset = store.in_place(source, [digest.decode() for digest in scans["sha256"].tolist()])
    predictor = StoredPredictor(found.predicted, found.logits, len(found.classes))
    note = " ".join([f"Predictions: {path.name}.", *notes])
    return Subject(f"The predictions in {path.name}", predictor, dataset, [note], lambda: found.warnings)


def of_model(
    model: ModelLike, options: ModelOptions, config: ConfigDict, source: Source, quick: bool, progress: Progress
) -> Subject:
    compiling.run_cpu_steps_inline()
    found = opening.open_model(model, options, offline=quick)
    names = class_order.names_of(found, source, options.class_map)
    against_one_output = class_order.against_one_output(found, source)
    matched = class_map.match(names, source.classes, options.class_map)
    source = dataclasses.replace(source, classes=matched.classes)
    dataset = _checked(source, config.data.bit_depth or found.bit_depth, progress, infers_depth=False)

    how = f" Images are {found.preprocessing}." if found.preprocessing else ""
    notes = [" ".join([f"Model: {found.name}, {found.runs}.{how}", *matched.notes()])]
    if found.network and found.preprocessing:
        runtime.start()  # Not before, as JAX would take the GPU from a model of PyTorch's.
        framing, layout = found.preprocessing.framing, _layout(config, found.network.image_size)
        flax = FramedPredictor(_on_devices(found.network, config), layout, progress, framing, matched.merge)
        flax.lacks = {**flax.lacks, **({"whole_view": f"{found.name} crops the image"} if framing.crop else {})}
        return Subject(found.name, flax, dataset, notes)

    assert found.scores
    checked = Checked(found.scores, len(names), found.outputs, found.is_repeatable, against_one_output)
    function = FunctionPredictor(checked, found.prepare, matched.merge, progress)
    function.lacks = dict.fromkeys(function.lacks, f"{found.name} gives only its scores")

    def warnings() -> list[str]:
        listed = []
        if found.class_names is None:
            order = first_few(names, 10)
            listed.append(
                f"The model has no class_names, so its columns are taken to be the data's classes in order: {order}."
            )
        if "scores" in function.lacks:
            if config.eval.threshold:
                raise InputError(f"A threshold needs probabilities. {UNCLEAR}")
            listed.append(f"{UNCLEAR} Until then there is no AUROC or calibration error.")
        return listed

    return Subject(found.name, function, dataset, notes, warnings)


def of_backbone(config: ConfigDict, source: Source, quick: bool, progress: Progress) -> Subject:
    """Cross-validates over the test images, or fits on the training images if the source has those too."""
    runtime.start()
    zoo.check_image_size(config.model.name, config.data.image_size)
    if quick:
        opening.check_at_hand(config.model.name, config.model.weights)
    split = "train" if source.in_split("train") else "test"
    folds = splitting.folds(source.in_split(split), FOLDS, config.data.split_seed)
    _check_folds(source, split, folds)
    both = _checked(source, config.data.bit_depth, progress)
    model, origin = loading.load(config.model.name, config.model.weights, config.seed)
    model = adapt.with_new_head(adapt.with_image_size(model, config.data.image_size), source.classes, "zeros", 0)
    backbone = FlaxPredictor(_on_devices(model, config), _layout(config, model.image_size), progress, frozen=True)
    predictor = CrossValidated(backbone, both.images(split), folds, len(source.classes))

    name = f"frozen {titles.of_model(config.model.name)}"
    together = f"Each {source.unit_name} is in one fold. " * bool(source.unit_name)
    how = f"cross-validated in {len(set(folds))} folds. {together}"
    if split == "train":
        how = f"fitted on the {len(folds):,} training images. data.split_column=none cross-validates on all instead. "
    note = (
        f"Model: none was given, so this is a class-balanced logistic regression on a {name} "
        f"({without_folders(origin.source)}, {model.image_size} px), {how}"
        "It shows what a model would learn from this data, not what yours did."
    )
    rows = [[as_text(one.id), as_text(one.unit), fold] for one, fold in zip(source.in_split(split), folds, strict=True)]
    table = "".join(map(line, [["id", "unit", "fold"], *rows]))
    return Subject(f"A linear head on {name}", predictor, both, [note], files={"folds.csv": table})


def _checked(source: Source, bit_depth: int, progress: Progress, infers_depth: bool = True) -> store.Dataset:
    images = image_sets.checked(source.records, "data.source", progress, bit_depth=bit_depth, infers_depth=infers_depth)
    changes: dict[str, Any] = {"bit_depth": images.bit_depth, "warnings": [*source.warnings, *images.notes]}
    return store.in_place(dataclasses.replace(source, records=list(images.records), **changes), images.digests)


def _check_folds(source: Source, split: str, folds: np.ndarray) -> None:
    labels = np.array([record.label for record in source.in_split(split)])
    spread = np.bincount(np.unique(labels * FOLDS + folds) // FOLDS, minlength=len(source.classes))
    if few := [name for name, count in zip(source.classes, spread, strict=True) if count < 2]:
        raise InputError(
            f"To cross-validate, each class needs two or more {source.unit_name or 'images'} that differ, and "
            f"{first_few(few)} has not. Add some, or leave the class out with data.label_map."
        )


def _layout(config: ConfigDict, image_size: int) -> sharding.BatchLayout:
    mesh = sharding.data_mesh()
    size = config.eval.batch_size or devices.eval_batch_that_fits(image_size, mesh) * mesh.size
    return sharding.BatchLayout(mesh, size, size)


def _on_devices(model: Pretrained, config: ConfigDict) -> Pretrained:
    model = adapt.with_settings(model, dtype=np.dtype(devices.compute_dtype(config.precision)))
    return dataclasses.replace(model, params=sharding.replicate(model.params, sharding.data_mesh()))
