"""A multi-label model is audited a label at a time, each as a binary task."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import files
from vitspur.audits import examining, rows, settings
from vitspur.audits.examining import Done, Subject
from vitspur.audits.request import Request
from vitspur.audits.subjects import Opened
from vitspur.checks.definitions import KnownCue
from vitspur.classifiers import prediction_file
from vitspur.data.datasets.multi_label import Tasks
from vitspur.data.formats import class_map, rules
from vitspur.data.formats.scores import comparable
from vitspur.errors import InputError, first_few, suggest
from vitspur.progress import Progress
from vitspur.report import of_labels
from vitspur.results import audit_folder, formats

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Holds an audit whose data has been read as labels, and matched to the model's outputs."""

    request: Request
    changes: Mapping[str, Any]
    opened: Opened
    progress: Progress
    tasks: Tasks
    outputs: Mapping[str, np.ndarray]  # by label: which of the model's are its own

    def config(self, changes: Mapping[str, Any]) -> ConfigDict:
        return settings.config_for(self.request.data, changes, self.request.fits_a_head)

    def subject(self, label: str, request: Request, cues: Sequence[KnownCue], num_tasks: int = 1) -> Subject:
        changes = {**self.changes, "eval.positive_class": label}
        config = self.config(changes)
        audited = rows.of(self.tasks.of(label), config, not request.predictions, request.fits_a_head)
        one_label = class_map.OneLabel(audited.source.classes, np.where(self.outputs[label], 1, -1))
        opened = Opened(self.opened.model, cues, one_label, num_tasks)
        return examining.open_subject(request, config, changes, audited, opened, self.progress)


def read(
    request: Request, config: ConfigDict, changes: Mapping[str, Any], opened: Opened, progress: Progress
) -> Labelled:
    if config.data.name != "table":
        raise InputError(f"data.name={config.data.name} has one class an image, and the model is multi-label.")
    own = _own_labels(request, config, opened)
    renaming = request.options.class_map
    targets = [target for _, target in rules.renamings(renaming, class_map.KEY) if target not in ("", rules.ANYTHING)]
    tasks = Tasks(request.data, config.data, [*own, *targets], needs_images=not request.predictions)
    log.info("Read as: %s, with several labels an image.", tasks.reading)
    if request.fits_a_head:
        return Labelled(request, changes, opened, progress, tasks, dict.fromkeys(tasks.labels, np.ones(1, bool)))

    others_may_lack = class_map.LEAVE_OTHERS_OUT if config.eval.positive_class else ""
    matched = class_map.match(own, tasks.labels, renaming or others_may_lack, whole=False)
    outputs = {label: matched.targets == place for place, label in enumerate(tasks.labels) if place in matched.targets}
    if not outputs:
        raise InputError(
            f"None of the model's labels ({first_few(own)}) is among the data's ({first_few(tasks.labels)}). "
            f"Match them with {class_map.KEY}, or name their columns with --label-column."
        )
    return Labelled(request, changes, opened, progress, tasks, outputs)


def one(labelled: Labelled, asked: str) -> Subject:
    """Returns the audit of the label that `--positive-class` names."""
    label = next((label for label in labelled.outputs if comparable(label) == comparable(asked)), "")
    if not label:
        raise InputError(
            f"--positive-class: {asked} is no label of both model and data. {suggest(asked, labelled.outputs)}"
        )
    return labelled.subject(label, labelled.request, labelled.opened.cues)


def every(labelled: Labelled) -> tuple[Done, dict[str, Done]]:
    """Returns the audit over all the labels, and that of each. They share one chance of a false verdict."""
    request = labelled.request
    if request.output or request.training_data:
        raise InputError(
            "A repair, and data to retrain on, are of one label at a time. Name it, as in "
            f"--positive-class={next(iter(labelled.outputs))}."
        )
    auditable = list(filter(labelled.tasks.has_both_classes, labelled.outputs))
    if not auditable:
        raise InputError(f"No label of {request.data} has images both with it and without it. Check --label-column.")
    cues = _by_label(labelled.opened.cues, auditable)
    config = labelled.config(labelled.changes)
    inputs = settings.inputs(request, config)
    named = request.workdir or audit_folder.first_free(request.default_workdir, inputs, lambda earlier: False)
    workdir = Path(named).expanduser()

    parts = {}
    with audit_folder.drafting(workdir, examining.stored_config(request, config)) as draft:
        for number, label in enumerate(auditable, start=1):
            log.info("Label %d of %d: %s", number, len(auditable), label)
            folder = Path(audit_folder.BY_LABEL, f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', label)[:40]}".strip("_"))
            own_request = dataclasses.replace(request, workdir=draft / folder)
            done = examining.audit(labelled.subject(label, own_request, cues[label], len(auditable)))
            parts[label] = done._replace(workdir=workdir / folder)
        folders = {label: done.workdir.relative_to(workdir).as_posix() for label, done in parts.items()}
        by_label = {label: parts[label].results if label in parts else None for label in labelled.outputs}
        results = {"format_version": formats.AUDIT_VERSION, **of_labels.results(by_label, folders, _notes(labelled))}
        page = of_labels.page(results).html()
        files.write_atomically(draft / audit_folder.REPORT, page)
        files.write_json(draft / audit_folder.RESULTS, results)
    return Done(results, workdir, page), parts


def _notes(labelled: Labelled) -> list[str]:
    model = labelled.opened.model
    notes = [model.description] if model else []
    if others := [label for label in labelled.tasks.labels if label not in labelled.outputs]:
        notes.append(f"The model has no output for {first_few(others)}.")
    if unmatched := int((~np.any(list(labelled.outputs.values()), axis=0)).sum()):
        notes.append(f"{unmatched:,} of the model's labels are left out.")
    return notes


def _own_labels(request: Request, config: ConfigDict, opened: Opened) -> Sequence[str]:
    if request.predictions:
        return list(prediction_file.label_columns(Path(request.predictions).expanduser(), config.data.path_column))
    if opened.model is None:
        return ()
    if opened.model.card.class_names is None:
        raise InputError(f"{opened.model.name} does not name its labels. List them in order, as --class-names.")
    return opened.model.card.class_names


def _by_label(cues: Sequence[KnownCue], labels: Sequence[str]) -> dict[str, list[KnownCue]]:
    """A cue of a review applies to the label whose class it names, or to all if it names none."""
    by_label: dict[str, list[KnownCue]] = {label: [] for label in labels}
    for cue in cues:
        classes = set(filter(None, (cue.definition.goes_with, cue.definition.fails)))
        own = [label for label in labels if classes <= {label, f"not {label}"}]
        if not own:
            raise InputError(f"--review: “{cue.name}” is about {first_few(sorted(classes))}, which is no label here.")
        for label in own:
            by_label[label].append(cue)
    return by_label
