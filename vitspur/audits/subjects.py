"""What an audit examines becomes a classifier: a model, its stored predictions, or heads on a frozen backbone."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from vitspur import opening
from vitspur.audits.request import Request
from vitspur.classifiers import network, prediction_file
from vitspur.classifiers.base import Classifier
from vitspur.classifiers.cross_validated import CrossValidated
from vitspur.classifiers.outside import Execution
from vitspur.classifiers.stored import StoredPredictions
from vitspur.data import image_sets, scanning, splitting, store
from vitspur.data.records import Source
from vitspur.data.store import Dataset
from vitspur.devices import compiling, runtime
from vitspur.errors import InputError, first_few, without_folders
from vitspur.progress import Progress, unseen
from vitspur.report import titles
from vitspur.weights import adapt, loading
from vitspur.weights.naming import check_image_size

FOLDS = 5


def open_subject(
    request: Request, config: ConfigDict, source: Source, progress: Progress
) -> tuple[Classifier, Dataset]:
    """Returns the classifier, and the data with any further classes that it has."""
    if request.predictions:
        return _of_predictions(request, config, source)
    if request.model is None:
        return _of_backbone(request, config, source, progress)
    compiling.run_cpu_steps_inline()
    execution = Execution(config.precision, config.eval.batch_size, progress)
    model = opening.open_model(request.model, request.options, execution, offline=request.quick)
    source = dataclasses.replace(source, classes=model.match_classes(source, request.options.class_map))
    return model, _checked(source, config.data.bit_depth or model.card.bit_depth, progress, infers_depth=False)


def _of_predictions(request: Request, config: ConfigDict, source: Source) -> tuple[Classifier, Dataset]:
    path = Path(request.predictions).expanduser()
    renaming = request.options.class_map
    answers, notes = prediction_file.read(path, source.records, source.classes, renaming, config.data.path_column)
    classifier = StoredPredictions(answers)
    classifier.name = f"The predictions in {path.name}"
    classifier.notes = [" ".join([f"Predictions: {path.name}.", *notes])]
    # The images need not be here. One that is not has no digest.
    scans, _ = scanning.scan([Path(str(record.image)) for record in source.records], unseen)
    digests = [digest.decode() for digest in scans["sha256"].tolist()]
    return classifier, store.in_place(dataclasses.replace(source, classes=answers.classes), digests)


def _of_backbone(
    request: Request, config: ConfigDict, source: Source, progress: Progress
) -> tuple[Classifier, Dataset]:
    """Cross-validates over the test images, or fits on the training images if the source has those too."""
    runtime.start()
    if request.quick:
        opening.check_at_hand(config.model.name, config.model.weights)
    check_image_size(config.model.name, config.data.image_size)
    split = "train" if source.in_split("train") else "test"
    folds = splitting.folds(source.in_split(split), FOLDS, config.data.split_seed)
    _check_folds(source, split, folds)
    dataset = _checked(source, config.data.bit_depth, progress)
    model, origin = loading.load(config.model.name, config.model.weights, config.seed)
    model = adapt.with_new_head(adapt.with_image_size(model, config.data.image_size), source.classes, "zeros", 0)
    backbone = network.on_devices(model, config.precision, config.eval.batch_size, progress, frozen=True)
    classifier = CrossValidated(backbone, dataset.images(split), folds, len(source.classes))

    if split == "train":
        how = f"fitted on the {len(folds):,} training images. data.split_column=none cross-validates on all instead."
    else:
        how = f"cross-validated in {len(set(folds))} folds."
        if source.unit_name:
            how += f" Each {source.unit_name} is in one fold."
    name = f"frozen {titles.of_model(config.model.name)}"
    classifier.name = f"A linear head on {name}"
    classifier.notes = [
        f"Model: none was given, so this is a class-balanced logistic regression on a {name} "
        f"({without_folders(origin.source)}, {model.image_size} px), {how} "
        "It shows what a model would learn from this data, not what yours did."
    ]
    return classifier, dataset


def _checked(source: Source, bit_depth: int, progress: Progress, infers_depth: bool = True) -> Dataset:
    images = image_sets.checked(source.records, "data.source", progress, bit_depth=bit_depth, infers_depth=infers_depth)
    warnings = [*source.warnings, *images.notes]
    source = dataclasses.replace(source, records=list(images.records), bit_depth=images.bit_depth, warnings=warnings)
    return store.in_place(source, images.digests)


def _check_folds(source: Source, split: str, folds: np.ndarray) -> None:
    labels = np.array([record.label for record in source.in_split(split)])
    folds_by_class = np.bincount(np.unique(labels * FOLDS + folds) // FOLDS, minlength=len(source.classes))
    if too_few := [name for name, count in zip(source.classes, folds_by_class, strict=True) if count < 2]:
        raise InputError(
            f"To cross-validate, each class needs two or more {source.unit_name or 'images'} that differ, and "
            f"{first_few(too_few)} has not. Add some, or leave the class out with data.label_map."
        )
