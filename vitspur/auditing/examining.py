"""Once its data is read, an audit opens its subject, runs the evaluators and writes its folder."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import vitspur
from vitspur import files, outputs, probes
from vitspur.auditing import folder, settings, subjects, training_data
from vitspur.auditing.subjects import Subject
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.data.records import Source
from vitspur.errors import InputError
from vitspur.evaluators.intervening import LEAST_IMAGES, Intervening
from vitspur.evaluators.suite import Suite
from vitspur.progress import Progress
from vitspur.report import attributes, titles
from vitspur.report.tables import group_table

QUICK = dict.fromkeys(("features", "attention", "masking", "other_images"), "the audit is a quick one")


@dataclasses.dataclass(frozen=True)
class Wishes:
    model: ModelLike | None
    predictions: str
    quick: bool
    options: ModelOptions
    write_training_data: str


def examine(
    wishes: Wishes, config: ConfigDict, source: Source, which: str, path: Path, progress: Progress
) -> tuple[dict[str, Any], str]:
    """Returns the results and the report's page, which it has written to `path`."""
    model, predictions, quick, options = wishes.model, wishes.predictions, wishes.quick, wishes.options
    model_text = "" if model is None or callable(model) else os.fspath(model)
    request = training_data.read(wishes.write_training_data, config, progress) if wishes.write_training_data else None
    if predictions:
        subject = subjects.of_predictions(Path(predictions).expanduser(), options, config, source)
    elif model is None:
        subject = subjects.of_backbone(config, source, quick, progress)
    else:
        subject = subjects.of_model(model, options, config, source, quick, progress)
    given = {"model": model_text or None, "predictions": predictions or None, "quick": quick}
    given |= {key: value for key, value in dataclasses.asdict(options).items() if value}
    with folder.drafting(path) as draft:
        return _write(draft, config, subject, which, given, request, progress)


def _write(
    draft: Path,
    config: ConfigDict,
    subject: Subject,
    which: str,
    given: Mapping[str, Any],
    request: training_data.Request | None,
    progress: Progress,
) -> tuple[dict[str, Any], str]:
    dataset, predictor, source = subject.dataset, subject.predictor, subject.dataset.source
    lacks = {**predictor.lacks, **(QUICK if given["quick"] else {})}
    # The evaluators see only the images that are judged.
    judged = dataclasses.replace(dataset, source=dataclasses.replace(source, records=source.in_split("test")))
    suite = Suite(judged, probes.options_of(config), lacks, progress)
    intervening = [one for one in suite.evaluators.values() if isinstance(one, Intervening)]
    if request and not intervening:
        raise InputError(f"{training_data.FLAG} needs eval.interventions, and {LEAST_IMAGES} or more images to audit.")
    findings = suite.evaluate(predictor, draft / "analyses")
    written = request and training_data.write(request, intervening[0].investigation(predictor), config)

    data = titles.of_data(config.data.name, config.data.source, source.official)
    units = findings.results["splits"]["test"].get("units")
    counted = f", with {units:,} values of {source.unit_name}, which the intervals and tests count" if units else ""
    described = "" if config.data.name == "table" else f" It is {source.description}."
    results = {
        "format_version": folder.FORMAT_VERSION,
        "audit": {"title": f"{subject.name} on {data}", "model": subject.name, "data": data, "quick": given["quick"]},
        **findings.results,
        "notes": [
            *subject.notes,
            f"Data: {data}, {which}{counted}.{described}",
            *([training_data.note(written)] if written else []),
        ],
        "warnings": [*subject.warnings(), *outputs.warnings(findings.results, dataset)],
    }
    for name, content in {**findings.files, **findings.drafts, **subject.files}.items():
        files.write_atomically(draft / name, content)
    shown = settings.shown(config, isinstance(predictor, subjects.CrossValidated))
    pngs = outputs.draw(findings, results, draft / "figures")
    page = outputs.report(
        results, {**given, **shown}, group_table(source, attributes.MAX_ROWS), pngs, findings.galleries
    )
    files.write_atomically(draft / folder.REPORT, page)
    about = {"format": files.AUDIT_FORMAT, "format_version": folder.FORMAT_VERSION, "vitspur": vitspur.__version__}
    files.write_json(draft / folder.CONFIG, {**about, **given, "settings": shown})
    files.write_json(draft / folder.RESULTS, results)
    return results, page
