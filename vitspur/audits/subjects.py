"""What an audit examines becomes a classifier: a model, its stored predictions, or heads on a frozen backbone."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from vitspur import opening
from vitspur.audits import review_file
from vitspur.audits.request import Request
from vitspur.checks.definitions import KnownCue
from vitspur.classifiers import network, prediction_file
from vitspur.classifiers.base import Classifier
from vitspur.classifiers.cross_validated import CrossValidated
from vitspur.classifiers.outside import Execution, OutsideModel
from vitspur.classifiers.stored import StoredPredictions
from vitspur.data import image_sets, scanning, splitting, store
from vitspur.data.formats.class_map import OneLabel
from vitspur.data.formats.packed import File
from vitspur.data.records import Source
from vitspur.data.store import Dataset
from vitspur.devices import compiling, runtime
from vitspur.errors import InputError, first_few, without_folders
from vitspur.progress import Progress, unseen
from vitspur.report import titles
from vitspur.weights import adapt, loading
from vitspur.weights.naming import check_image_size

FOLDS = 5


class Opened(NamedTuple):
    """Holds what is opened once, however many labels are audited."""

    model: OutsideModel | None
    cues: Sequence[KnownCue]  # of the review
    label: OneLabel | None = None  # of a multi-label model
    num_tasks: int = 1  # the labels that are audited together


def open_files(request: Request, config: ConfigDict, progress: Progress) -> Opened:
    cues = review_file.read(request.review)
    if request.model is None:
        return Opened(None, cues)
    compiling.run_cpu_steps_inline()
    execution = Execution(config.precision, config.eval.batch_size, progress)
    return Opened(opening.open_model(request.model, request.options, execution, offline=request.quick), cues)


def open_subject(
    request: Request, config: ConfigDict, source: Source, opened: Opened, progress: Progress
) -> tuple[Classifier, Dataset]:
    """Returns the classifier, and the data with any further classes that it has."""
    model = opened.model
    if request.predictions:
        return _of_predictions(request, config, source, opened.label)
    if model is None:
        return _of_backbone(request, config, source, progress)
    if opened.label:
        model.use(opened.label)
    else:
        classes = model.match_classes(source, request.options.class_map)
        source = dataclasses.replace(source, classes=classes, foreign_classes=len(classes) - len(source.classes))
    return model, _checked(source, config.data.bit_depth or model.card.bit_depth, progress, infers_depth=False)


def _of_predictions(
    request: Request, config: ConfigDict, source: Source, label: OneLabel | None
) -> tuple[Classifier, Dataset]:
    path = Path(request.predictions).expanduser()
    if label:
        answers, notes = prediction_file.of_a_label(path, source.records, label, config.data.path_column)
    else:
        asked = prediction_file.Asked(
            request.options.class_map, config.data.path_column, config.eval.positive_class, Path(request.data)
        )
        answers, notes = prediction_file.read(path, source.records, source.classes, asked)
    classifier = StoredPredictions(answers)
    classifier.name = f"The predictions in {path.name}"
    classifier.notes = [" ".join([f"Predictions: {path.name}.", *notes])]
    # The images need not be here. One that is not has no digest.
    scans, _ = scanning.scan(
        [record.image if isinstance(record.image, File) else Path() for record in source.records], unseen
    )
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
    if split == "train" and _too_few(source, split, folds):
        # These folds only choose the penalty, so a unit may lie in several.
        singly = [dataclasses.replace(record, unit="") for record in source.in_split(split)]
        folds = splitting.folds(singly, FOLDS, config.data.split_seed)
    if too_few := _too_few(source, split, folds):
        raise InputError(
            f"To cross-validate, each class needs two or more {source.unit_name or 'images'} that differ, and "
            f"{first_few(too_few)} has not. Add some, or leave the class out with data.label_map."
        )
    dataset = _checked(source, config.data.bit_depth, progress)
    model, origin = loading.load(config.model.name, config.model.weights, config.seed)
    model = adapt.with_new_head(adapt.with_image_size(model, config.data.image_size), source.classes, "zeros", 0)
    backbone = network.on_devices(model, config.precision, config.eval.batch_size, progress, frozen=True)
    classifier = CrossValidated(backbone, dataset.images(split), folds, len(source.classes))

    if split == "train":
        how = f"fitted on the {len(folds):,} training images."
        if config.data.name == "table":
            how += " data.split_column=none cross-validates on all instead."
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


def _too_few(source: Source, split: str, folds: np.ndarray) -> list[str]:
    """Returns the classes that lie in fewer than two folds."""
    labels = np.array([record.label for record in source.in_split(split)])
    folds_by_class = np.bincount(np.unique(labels * FOLDS + folds) // FOLDS, minlength=len(source.classes))
    return [name for name, count in zip(source.classes, folds_by_class, strict=True) if count < 2]
