"""An audit opens its classifier, takes it through the pipeline, and writes its folder whole or not at all."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

import vitspur
from vitspur import files, opening, pipeline
from vitspur.audits import gates, review_file, rows, settings, subjects, training_data
from vitspur.audits.request import Request
from vitspur.audits.rows import Rows
from vitspur.audits.subjects import Opened
from vitspur.checks.context import LEAST_TO_EDIT, Context
from vitspur.classifiers.base import Ability, Lacks
from vitspur.classifiers.outputs import UNCLEAR
from vitspur.classifiers.outside import OutsideModel
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.tables import as_text
from vitspur.data.records import Source
from vitspur.data.store import Dataset
from vitspur.errors import InputError, without_folders
from vitspur.pipeline import Examination
from vitspur.progress import Progress
from vitspur.report import privacy, titles
from vitspur.results import audit_folder, formats, predictions
from vitspur.results.written import WrittenFiles

NOT_IF_QUICK: tuple[Ability, ...] = ("features", "attention", "masking", "other_images")


@dataclasses.dataclass(frozen=True)
class Subject:
    """Holds an audit whose data and review have been read, and whose model is open."""

    request: Request
    config: ConfigDict
    changes: Mapping[str, Any]  # to the config, as the user gave them
    rows: Rows
    dataset: Dataset
    context: Context  # of the judged images

    @property
    def stored_config(self) -> dict[str, Any]:
        return stored_config(self.request, self.config)


class Done(NamedTuple):
    results: dict[str, Any]
    workdir: Path
    page: str


def stored_config(request: Request, config: ConfigDict) -> dict[str, Any]:
    return {
        "format": files.AUDIT_FORMAT,
        "format_version": formats.AUDIT_VERSION,
        "vitspur": vitspur.__version__,
        **request.describe(),
        "settings": settings.shown(config, request.fits_a_head),
    }


def open_subject(
    request: Request, config: ConfigDict, changes: Mapping[str, Any], audited: Rows, opened: Opened, progress: Progress
) -> Subject:
    if request.model_path and opening.is_run(request.model_path) and config.data.split_column != NO_COLUMN:
        audited = rows.only_held_out_by(Path(request.model_path).expanduser(), audited)
    if request.training_data:
        training_data.check(request.training_data, audited)
    classifier, dataset = subjects.open_subject(request, config, audited.source, opened, progress)
    source = dataset.source
    review_file.check_classes(opened.cues, source.classes)

    lacks: Lacks = classifier.lacks
    if request.quick:
        lacks = {**lacks, **dict.fromkeys(NOT_IF_QUICK, "the audit is a quick one")}
    # The checks see only the images that are judged.
    judged = dataclasses.replace(dataset, source=dataclasses.replace(source, records=source.in_split("test")))
    context = pipeline.new_context(judged, config, lacks, progress)
    context.known_cues = opened.cues
    context.num_tasks = opened.num_tasks
    if not (audited.judges_training or "other_images" in lacks):
        context.training_rows = audited.for_training
    return Subject(request, config, changes, audited, dataset, pipeline.prepare(context).with_classifier(classifier))


def audit(subject: Subject) -> Done:
    """With `--write-training-data`, and as the repair of a model that has no head, it writes training data too."""
    request = subject.request
    context = subject.context
    classifier = context.classifier
    folder = request.training_data or request.output
    if request.training_data and not pipeline.will_edit(context):
        raise InputError(f"{training_data.FLAG} needs eval.interventions, and {LEAST_TO_EDIT} or more images to audit.")
    of_training = training_data.read(context, subject.rows) if folder else None
    pipeline.announce(context)
    classifier.predicted(context.dataset.images("test"))  # A model that fails is refused before any folder is made.
    if subject.config.eval.threshold and isinstance(classifier, OutsideModel) and "scores" in classifier.lacks:
        raise InputError(f"A threshold needs probabilities. {UNCLEAR}")

    workdir = workdir_of(subject)
    with audit_folder.drafting(workdir, subject.stored_config) as draft:
        examination = pipeline.examine(context.with_classifier(classifier, draft / "analyses"))
        results = results_of(subject, examination)
        if of_training:
            evidence = training_data.gather(
                of_training, examination.results, subject.config.refit.sample, with_words=bool(request.training_data)
            )
            flag = training_data.FLAG if request.training_data else "--output"
            with files.filling(Path(folder).expanduser(), last=training_data.ABOUT, flag=flag) as data_draft:
                images = of_training.dataset.images("train")
                note = training_data.write(data_draft, context, subject.rows, images, evidence)
            results["notes"].append(note)
            results["training_data"] = {"folder": without_folders(folder), "note": note}
        page = write(subject, examination, results, draft)
    return Done(results, workdir, page)


def results_of(subject: Subject, examination: Examination) -> dict[str, Any]:
    config = subject.config
    classifier = examination.context.classifier
    source = subject.dataset.source
    data = titles.of_data(config.data.name, config.data.source, source.official)
    return {
        "format_version": formats.AUDIT_VERSION,
        "audit": {
            "title": f"{classifier.name} on {data}",
            "model": classifier.name,
            "data": data,
            "quick": subject.request.quick,
            "sample": config.eval.sample,
            "flags": subject.request.flags(subject.changes, privacy.setting),
            "review": without_folders(subject.request.review) or None,
        },
        **examination.results,
        "absent_groups": gates.absent_groups(source, len(subject.rows.source.classes)),
        "notes": [*classifier.notes, _note_on_the_data(data, config, source, subject.rows, examination.results)],
        "warnings": [*classifier.warnings(), *pipeline.warnings(examination.results, subject.dataset)],
    }


def write(subject: Subject, examination: Examination, results: dict[str, Any], draft: Path) -> str:
    """Returns the report's page."""
    shown = subject.request.describe() | subject.stored_config["settings"]
    about = results["audit"]
    facts = {"Model": about["model"], "Data": f"{about['data']}, {subject.rows.which}"}
    if about["review"]:
        facts["Review"] = about["review"]
    supplement = pipeline.Supplement(about["title"], facts, shown, files=examination.context.classifier.files())
    page = pipeline.write(examination, results, supplement, WrittenFiles(draft)).page
    files.write_json(draft / audit_folder.RESULTS, results)
    return page


def _note_on_the_data(data: str, config: ConfigDict, source: Source, audited: Rows, results: Mapping[str, Any]) -> str:
    note = f"Data: {data}, {audited.which}"
    if units := results["splits"]["test"].get("units"):
        note += f", with {units:,} values of {source.unit_name}, which the intervals and tests count"
    return f"{note}." if config.data.name == "table" else f"{note}. It is {source.description}."


def workdir_of(subject: Subject) -> Path:
    request = subject.request
    if request.workdir:
        return Path(request.workdir).expanduser()

    def is_same_audit(earlier: Path) -> bool:
        is_of_the_same = _paths(audit_folder.stored_config(earlier)) == _paths(subject.stored_config)
        return not request.output and is_of_the_same and _has_same_answers(earlier, subject.context)

    inputs = settings.inputs(request, subject.config)
    return audit_folder.first_free(request.default_workdir, inputs, is_same_audit, request.outputs)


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
