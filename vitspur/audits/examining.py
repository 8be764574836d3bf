"""An audit opens its classifier, takes it through the pipeline, and writes its folder whole or not at all."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import vitspur
from vitspur import files, opening, pipeline
from vitspur.audits import gates, rows, settings, subjects, training_data
from vitspur.audits.request import Request
from vitspur.audits.rows import Rows
from vitspur.checks.context import Context
from vitspur.classifiers.base import Ability, Lacks
from vitspur.classifiers.outputs import UNCLEAR
from vitspur.classifiers.outside import OutsideModel
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.tables import as_text
from vitspur.data.records import Source
from vitspur.errors import InputError
from vitspur.progress import Progress
from vitspur.report import titles
from vitspur.results import audit_folder, formats, predictions
from vitspur.results.written import WrittenFiles

NOT_IF_QUICK: tuple[Ability, ...] = ("features", "attention", "masking", "other_images")


def examine(
    request: Request, config: ConfigDict, audited: Rows, progress: Progress
) -> tuple[dict[str, Any], Path, str]:
    """Returns the results, the folder that it has written them to, and the report's page."""
    if request.model_path and opening.is_run(request.model_path) and config.data.split_column != NO_COLUMN:
        audited = rows.only_held_out_by(Path(request.model_path).expanduser(), audited)
    if request.training_data:
        training_data.check(request.training_data, audited)
    classifier, dataset = subjects.open_subject(request, config, audited.source, progress)
    source = dataset.source

    lacks: Lacks = classifier.lacks
    if request.quick:
        lacks = {**lacks, **dict.fromkeys(NOT_IF_QUICK, "the audit is a quick one")}
    # The checks see only the images that are judged.
    judged = dataclasses.replace(dataset, source=dataclasses.replace(source, records=source.in_split("test")))
    context = pipeline.new_context(judged, config, lacks, progress)
    if not (audited.judges_training or "other_images" in lacks):
        context.training_rows = audited.for_training
    context = pipeline.prepare(context).with_classifier(classifier)
    to_edit = training_data.read(context, audited) if request.training_data else None
    pipeline.announce(context)
    classifier.predicted(judged.images("test"))  # A model that fails is refused before any folder is made.
    if config.eval.threshold and isinstance(classifier, OutsideModel) and "scores" in classifier.lacks:
        raise InputError(f"A threshold needs probabilities. {UNCLEAR}")

    shown = settings.shown(config, request.fits_a_head)
    stored = {
        "format": files.AUDIT_FORMAT,
        "format_version": formats.AUDIT_VERSION,
        "vitspur": vitspur.__version__,
        **request.describe(),
        "settings": shown,
    }
    workdir = _workdir(request, config, stored, context)
    with audit_folder.drafting(workdir, stored) as draft:
        examination = pipeline.examine(context.with_classifier(classifier, draft / "analyses"))
        data = titles.of_data(config.data.name, config.data.source, source.official)
        notes = [*classifier.notes, _note_on_the_data(data, config, source, audited, examination.results)]
        if to_edit:
            notes.append(training_data.write(request.training_data, examination.context, config, audited, to_edit))
        title = f"{classifier.name} on {data}"
        results = {
            "format_version": formats.AUDIT_VERSION,
            "audit": {"title": title, "model": classifier.name, "data": data, "quick": request.quick},
            **examination.results,
            "absent_groups": gates.absent_groups(source, len(audited.source.classes)),
            "notes": notes,
            "warnings": [*classifier.warnings(), *pipeline.warnings(examination.results, dataset)],
        }
        supplement = pipeline.Supplement(title, request.describe() | shown, files=classifier.files())
        page = pipeline.write(examination, results, supplement, WrittenFiles(draft)).page
        files.write_json(draft / audit_folder.RESULTS, results)
    return results, workdir, page


def _note_on_the_data(data: str, config: ConfigDict, source: Source, audited: Rows, results: Mapping[str, Any]) -> str:
    note = f"Data: {data}, {audited.which}"
    if units := results["splits"]["test"].get("units"):
        note += f", with {units:,} values of {source.unit_name}, which the intervals and tests count"
    return f"{note}." if config.data.name == "table" else f"{note}. It is {source.description}."


def _workdir(request: Request, config: ConfigDict, stored: Mapping[str, Any], context: Context) -> Path:
    if request.workdir:
        return Path(request.workdir).expanduser()

    def is_same_audit(earlier: Path) -> bool:
        return _paths(audit_folder.stored_config(earlier)) == _paths(stored) and _has_same_answers(earlier, context)

    return audit_folder.first_free(request.default_workdir, settings.inputs(request, config), is_same_audit)


def _paths(stored: Mapping[str, Any]) -> list[Path]:
    named = (stored.get("model"), stored.get("predictions"), stored.get("settings", {}).get("data.source"))
    return [Path(name or "").expanduser().resolve() for name in named]


def _has_same_answers(earlier: Path, context: Context) -> bool:
    """Tells whether the folder's audit got the same answers for the same images."""
    classifier = context.classifier
    images = context.dataset.images("test")
    table = earlier / "predictions" / "test.csv"
    digests = earlier / "analyses" / "digests_test.csv"
    if not table.is_file():
        return False
    if digests.is_file() and [row["digest"] for row in predictions.read(digests)] != list(images.digests):
        return False
    answers = [
        (as_text(record.id), as_text(context.classes[record.label]), as_text(context.classes[answer]))
        for record, answer in zip(images.records, classifier.predicted(images), strict=True)
    ]
    if [(row["id"], row["label"], row["prediction"]) for row in predictions.read(table)] != answers:
        return False
    if "scores" in classifier.lacks:
        return True
    then = predictions.read_logits(table, images.records)
    now = classifier.logits(images)
    return then is not None and then.shape == now.shape and np.allclose(then, now, rtol=1e-3, atol=1e-3)
