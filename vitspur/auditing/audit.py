"""An audit reads the data, opens the model, runs the evaluators and writes: an experiment without its training."""

import dataclasses
import html
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import vitspur
from vitspur import files, outputs, probes
from vitspur.auditing import folder, rows, settings, subjects, training_data
from vitspur.auditing.subjects import Subject
from vitspur.classifiers.opening import ModelLike, ModelOptions
from vitspur.errors import InputError
from vitspur.evaluators.intervening import LEAST_IMAGES, Intervening
from vitspur.evaluators.suite import Suite
from vitspur.progress import Progress, silent
from vitspur.report import attributes, titles
from vitspur.report.tables import group_table
from vitspur.training import runtime
from vitspur.workdir.folder import AUDIT_FORMAT

QUICK = dict.fromkeys(("features", "attention", "masking", "other_images"), "the audit is a quick one")


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """Holds `results.json`, and the folder that it is in. A notebook shows it as its report."""

    results: dict[str, Any]
    workdir: Path
    page: str

    @property
    def verdict(self) -> str:
        return str(self.results["verdict"])

    @property
    def report(self) -> Path:
        return self.workdir / folder.REPORT

    def __repr__(self) -> str:
        return f"<Audit, {self.verdict}: {self.results['finding']}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles from the notebook's.
        style = "width: 100%; height: 52rem; border: 1px solid #ddd"
        return f'<iframe sandbox title="vitspur audit" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def run(
    model: ModelLike | None,
    data: str,
    predictions: str,
    workdir: str | Path | None,
    quick: bool,
    changes: Mapping[str, Any],
    options: ModelOptions,
    progress: Progress = silent,
    write_training_data: str = "",
) -> Audit:
    _check_wishes(model, predictions, options)
    if write_training_data and (quick or predictions):
        raise InputError(
            f"{training_data.FLAG} rests on interventions, so it goes with neither --quick nor --predictions."
        )
    fits_a_head = model is None and not predictions
    config = settings.config_for(data, changes, fits_a_head)
    model_text = "" if model is None or callable(model) else os.fspath(model)
    place = workdir or _default_folder(data, model_text or predictions or getattr(model, "__name__", ""))
    path = folder.checked(place, [data, predictions, model_text, config.data.pairs, config.data.ood, config.data.masks])

    source, which = rows.read(config, needs_images=not predictions, fits_a_head=fits_a_head)
    request = training_data.read(write_training_data, config, progress) if write_training_data else None
    if predictions:
        subject = subjects.of_predictions(Path(predictions).expanduser(), options, config, source)
    elif model is None:
        subject = subjects.of_backbone(config, source, quick, progress)
    else:
        subject = subjects.of_model(model, options, config, source, quick, progress)
    given = {"model": model_text or None, "predictions": predictions or None, "quick": quick}
    given |= {key: value for key, value in dataclasses.asdict(options).items() if value}
    with folder.drafting(path) as draft, runtime.explaining_out_of_memory():
        results, page = _write(draft, config, subject, which, given, request, progress)
    return Audit(results, path, page)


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
    about = {"format": AUDIT_FORMAT, "format_version": folder.FORMAT_VERSION, "vitspur": vitspur.__version__}
    files.write_json(draft / folder.CONFIG, {**about, **given, "settings": shown})
    files.write_json(draft / folder.RESULTS, results)
    return results, page


def _check_wishes(model: ModelLike | None, predictions: str, options: ModelOptions) -> None:
    if model is not None and predictions:
        raise InputError("Give a model or its predictions, not both.")
    for name, value in dataclasses.asdict(options).items():
        if value and model is None and not (predictions and name == "class_map"):
            raise InputError(f"--{name.replace('_', '-')} describes a model, and none was given.")


def _default_folder(data: str, model: str) -> Path:
    names = titles.of_data("table", data, official=False).removesuffix(Path(data).suffix), Path(model).name
    return Path("audits", re.sub(r"[^\w.-]+", "_", "_".join(filter(None, names))))
