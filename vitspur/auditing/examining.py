"""Once its data is read, an audit opens its subject, runs the evaluators and writes its folder."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import vitspur
from vitspur import files, outputs, probes
from vitspur.auditing import folder, gates, rows, settings, subjects, training_data
from vitspur.auditing.rows import Rows
from vitspur.auditing.subjects import Subject
from vitspur.classifiers import opening
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.tables import as_text
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Source
from vitspur.errors import InputError
from vitspur.evaluators.base import Findings
from vitspur.evaluators.intervening import LEAST_IMAGES, Intervening
from vitspur.evaluators.suite import Suite
from vitspur.progress import Progress
from vitspur.report import attributes, predictions, privacy, titles
from vitspur.report.tables import group_table

QUICK = dict.fromkeys(("features", "attention", "masking", "other_images"), "the audit is a quick one")


@dataclasses.dataclass(frozen=True)
class Wishes:
    model: ModelLike | None
    predictions: str
    quick: bool
    options: ModelOptions
    write_training_data: str
    workdir: Path | None
    default_workdir: Path
    inputs: Sequence[str]  # the paths that it reads

    @property
    def given(self) -> dict[str, Any]:
        """Returns what the audit's config says of the model."""
        model = None if self.model is None or callable(self.model) else os.fspath(self.model)
        options = {key: value for key, value in dataclasses.asdict(self.options).items() if value}
        return {"model": model, "predictions": self.predictions or None, "quick": self.quick, **options}


def examine(wishes: Wishes, config: ConfigDict, audited: Rows, progress: Progress) -> tuple[dict[str, Any], Path, str]:
    """Returns the results, the folder that it has written them to, and the report's page."""
    model, options = wishes.model, wishes.options
    if model is not None and opening.is_run(model) and config.data.split_column != NO_COLUMN:
        audited = rows.only_held_out_by(Path(wishes.given["model"]).expanduser(), audited)
    output = wishes.write_training_data
    if output:
        training_data.check(output, audited)
    if wishes.predictions:
        subject = subjects.of_predictions(Path(wishes.predictions).expanduser(), options, config, audited.source)
    elif model is None:
        subject = subjects.of_backbone(config, audited.source, wishes.quick, progress)
    else:
        subject = subjects.of_model(model, options, config, audited.source, wishes.quick, progress)

    dataset, predictor, source = subject.dataset, subject.predictor, subject.dataset.source
    request = training_data.read(output, config, audited, source.bit_depth, progress) if output else None
    lacks = {**predictor.lacks, **(QUICK if wishes.quick else {})}
    # The evaluators see only the images that are judged.
    judged = dataclasses.replace(dataset, source=dataclasses.replace(source, records=source.in_split("test")))
    suite = Suite(judged, probes.options_of(config), lacks, progress)
    intervening = [one for one in suite.evaluators.values() if isinstance(one, Intervening)]
    if request and not intervening:
        raise InputError(f"{training_data.FLAG} needs eval.interventions, and {LEAST_IMAGES} or more images to audit.")
    suite.announce(predictor)
    predictor.predicted(judged.images("test"))
    warnings = subject.warnings()

    shown = settings.shown(config, isinstance(predictor, subjects.CrossValidated))
    about = {"format": files.AUDIT_FORMAT, "format_version": folder.FORMAT_VERSION, "vitspur": vitspur.__version__}
    stored = {**about, **wishes.given, "settings": shown}
    is_same = functools.partial(_is_same_audit, stored, judged.images("test"), subject)
    path = wishes.workdir or folder.first_free(wishes.default_workdir, wishes.inputs, is_same)
    with folder.drafting(path, stored) as draft:
        findings = suite.evaluate(predictor, draft / "analyses")
        notes = [*subject.notes, _on_the_data(config, source, audited.which, findings.results)]
        if request:
            notes.append(
                training_data.note(training_data.write(request, intervening[0].investigation(predictor), config))
            )
        data = titles.of_data(config.data.name, config.data.source, source.official)
        results = {
            "format_version": folder.FORMAT_VERSION,
            "audit": {"title": f"{subject.name} on {data}", "model": subject.name, "data": data, "quick": wishes.quick},
            **findings.results,
            "absent_groups": gates.absent_groups(source, len(audited.source.classes)),
            "notes": notes,
            "warnings": [*warnings, *outputs.warnings(findings.results, dataset)],
        }
        page = _write(draft, results, findings, subject, {**wishes.given, **shown})
    return results, path, page


def _on_the_data(config: ConfigDict, source: Source, which: str, results: Mapping[str, Any]) -> str:
    data = titles.of_data(config.data.name, config.data.source, source.official)
    units = results["splits"]["test"].get("units")
    counted = f", with {units:,} values of {source.unit_name}, which the intervals and tests count" if units else ""
    described = "" if config.data.name == "table" else f" It is {source.description}."
    return f"Data: {data}, {which}{counted}.{described}"


def _write(draft: Path, results: dict[str, Any], findings: Findings, subject: Subject, shown: Mapping[str, Any]) -> str:
    """Writes the audit's files, and returns the report's page."""
    source = subject.dataset.source
    numbers = privacy.numbers(source.records, findings.galleries.values())
    tables = {
        **findings.files,
        **findings.drafts,
        **subject.files,
        privacy.NUMBERS_FILE: privacy.numbers_table(numbers),
    }
    for name, content in tables.items():
        files.write_atomically(draft / name, content)
    pngs = outputs.draw(findings, results, draft / "figures")
    page = outputs.report(results, shown, group_table(source, attributes.MAX_ROWS), pngs, findings.galleries, numbers)
    files.write_atomically(draft / folder.REPORT, page)
    files.write_json(draft / folder.RESULTS, results)
    return page


def _is_same_audit(config: Mapping[str, Any], images: ImageSet, subject: Subject, earlier: Path) -> bool:
    """Tells whether the folder's audit was of the same files, and got the same answers for the same images."""

    def paths(one: Mapping[str, Any]) -> list[Path]:
        named = (one.get("model"), one.get("predictions"), one.get("settings", {}).get("data.source"))
        return [Path(name or "").expanduser().resolve() for name in named]

    table, digests = earlier / "predictions" / "test.csv", earlier / "analyses" / "digests_test.csv"
    if paths(folder.stored_config(earlier)) != paths(config) or not table.is_file():
        return False
    if digests.is_file() and [row["digest"] for row in predictions.read(digests)] != list(images.digests):
        return False
    classes, predictor = subject.dataset.source.classes, subject.predictor
    answers = [
        (as_text(record.id), as_text(classes[record.label]), as_text(classes[answer]))
        for record, answer in zip(images.records, predictor.predicted(images), strict=True)
    ]
    if [(row["id"], row["label"], row["prediction"]) for row in predictions.read(table)] != answers:
        return False
    if "scores" in predictor.lacks:
        return True
    then, now = predictions.read_logits(table, images.records), predictor.logits(images)
    return then is not None and then.shape == now.shape and np.allclose(then, now, rtol=1e-3, atol=1e-3)
