"""A finished run leaves its results, predictions, figures and report in its folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from vitspur import files
from vitspur.analysis import assessment
from vitspur.analysis.groups import only_prediction
from vitspur.buckets import Location
from vitspur.config import flatten
from vitspur.data import preparation
from vitspur.data.store import Dataset
from vitspur.evaluators import groups, suite
from vitspur.evaluators.base import Findings
from vitspur.job import Job, Trained
from vitspur.repair import jtt
from vitspur.repair import sections as repairs
from vitspur.repair.refitting import Refits
from vitspur.report import attributes, epochs, figures, page, privacy, tensorboard, titles, verdicts
from vitspur.report.gallery import Gallery
from vitspur.report.sections import Section
from vitspur.report.tables import Table, group_table
from vitspur.training import hosts, recipe
from vitspur.workdir import cost, provenance
from vitspur.workdir.folder import FORMAT_VERSION
from vitspur.workdir.written import WrittenFiles


@hosts.on_leader
def write(job: Job, trained: Trained, findings: Findings, refits: Refits) -> dict[str, Any]:
    """Returns the results, merged into those that were stored. They are written last, and so vouch for the rest."""
    config, folder, dataset, began = job.config, job.folder, job.dataset, job.began
    folder.check_claim()
    source, jtt_stage, earlier = dataset.source, jtt.stored(folder), folder.stored_results() or {}
    for split in trained.kept:
        findings.results["splits"][split]["loss"] = earlier["splits"][split]["loss"]
        findings.files.pop(f"predictions/{split}.csv", None)
    results: dict[str, Any] = earlier | {
        "format_version": FORMAT_VERSION,
        "step": trained.step,
        "resumed_from": trained.resumed_from,
        "selection": config.train.select,
        "paper": provenance.matches_paper(config, began),
        "notes": provenance.notes(config, began),
        "warnings": warnings(findings.results, dataset),
        **findings.results,
        "epochs": epochs.from_history(trained.history) if config.train.epoch_curves else None,
        "training": _training(config, dataset, jtt_stage),
        "refit": ((earlier.get("refit") or {}) | refits.entries) or None,
        "refitted_head": refits.chosen,
        "repair": refits.comparison,
    }

    drafts = {
        name: text for name, text in (findings.drafts | refits.drafts).items() if not (folder.path / name).exists()
    }
    numbers = privacy.numbers(source.records, findings.galleries.values())
    tables = {privacy.NUMBERS_FILE: privacy.numbers_table(numbers)}
    written = WrittenFiles(folder.path)
    for name, content in {**findings.files, **drafts, **tables}.items():
        written.write(name, content)
    for name, content in refits.files.items():
        written.write(f"refit/{name}", content)
    seconds = cost.of_steps(trained.history, config.train.batch_size) + (jtt_stage["seconds"] if jtt_stage else 0)
    cost.write(folder, seconds, refits.seconds)

    plots = {"curves": lambda _: figures.curves(trained.history, source.group_names)} | findings.figures
    plots |= {"epochs": lambda _: epochs.plot(results["epochs"])} if results["epochs"] else {}
    kept = suite.picture_names(findings.kept)
    anew = {"curves", "epochs", *suite.picture_names()} - set(kept)
    figure_files = [f"figures/{name}.{suffix}" for name in sorted(anew) for suffix in ("png", "pdf")]
    written.save_changed(figure_files)
    pngs = draw(dataclasses.replace(findings, figures=plots), results, folder.figures)
    for name in anew - set(pngs):  # Such as pairs that flipped before others were given.
        figures.remove(folder.figures, name)
    written.note(figure_files)
    pngs |= {name: png.read_bytes() for name in kept if (png := folder.figures / f"{name}.png").exists()}

    scalars, logged_in_training = suite.scalars(results), flatten(folder.stored_config() or {})["eval.splits"]
    for split, result in results["splits"].items():
        scalars |= {} if split in logged_in_training else groups.scalars(split, result)
    tensorboard.write_findings(folder.tensorboard, trained.step, scalars, pngs)

    counts = group_table(source, attributes.MAX_ROWS)
    written.write(folder.report.name, report(results, flatten(config), counts, pngs, findings.galleries, numbers))
    written.store()
    files.write_json(folder.results, results)
    folder.write_evaluation(config, job.probes.fingerprints)
    return results


def warnings(results: Mapping[str, Any], dataset: Dataset) -> list[str]:
    one_class = [
        f"The model predicts one class, {name}, for every {split} image. It has not learnt the task."
        for split, result in results["splits"].items()
        if (name := only_prediction(result))
    ]
    return [*one_class, *assessment.warnings(results), *preparation.warnings(dataset)]


def draw(findings: Findings, results: Mapping[str, Any], folder: Location) -> dict[str, bytes]:
    """Writes the figures and galleries, and returns their PNGs."""
    pngs = {name: figures.save(plot(results), folder, name) for name, plot in findings.figures.items()}
    return pngs | {name: figures.save(one.figure(), folder, name) for name, one in findings.galleries.items()}


def report(
    results: Mapping[str, Any],
    settings: Mapping[str, Any],
    counts: Table,
    pngs: Mapping[str, bytes],
    galleries: Mapping[str, Gallery],
    numbers: Mapping[str, int],
) -> str:
    """Returns the text of `report.html`."""
    accuracy, mistakes = groups.GroupAccuracy.sections(results)
    analyses = [*suite.analyses(results), *repairs.sections(results)]
    listed: list[Sequence[str]] = [
        [key, privacy.setting(key, value)] for key, value in settings.items() if value not in ("", None, ())
    ]
    curves, data = [Section("Curves", pictures=["curves", "epochs"])], [Section("Data", tables=[counts])]
    by_attribute = attributes.sections(results)
    shown = any("groups" in section.pictures for section in by_attribute)
    by_split = [dataclasses.replace(accuracy, pictures=[]) if shown else accuracy]
    if "audit" in results:  # It has one split, whose groups its attributes show.
        curves, data, by_split = [], [], [] if results["attributes"] else by_split
    parts = [*by_attribute, *by_split, *curves, mistakes, *analyses]
    parts += [Section("Interventions", notes=[verdicts.ASK])] * (
        "audit" not in results and not results.get("properties")
    )
    parts += [Section("Skipped", notes=reasons)] if (reasons := suite.skipped(results)) else []
    parts += [*data, Section("Settings", tables=[Table("", ["key", "value"], listed, [])])]
    findings = [results["finding"], *further_findings(results, analyses)]
    lead = verdicts.lead(results) if results.get("verdict") else None
    title = results["audit"]["title"] if "audit" in results else _title(results, settings)
    warned, not_checked = results["warnings"], suite.not_checked(results)
    return page.frame(title, findings, warned, results["notes"], parts, pngs, galleries, lead, not_checked, numbers)


def further_findings(results: Mapping[str, Any], sections: Sequence[Section]) -> list[str]:
    """Returns the sections' findings, less the one that the verdict already gives."""
    leading = (results["finding"] or "").rpartition("baseline. ")[2] if results.get("leading") else ""
    found = (section.finding for section in sections)
    return [rest for one in found if one not in leading and (rest := one.replace(leading, "").strip())]


def _title(results: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    data = titles.of_data(settings["data.name"], settings["data.source"], results["paper"]["data"])
    how = "with a head trained" if settings.get("train.frozen") else "fine-tuned"
    return f"{titles.of_model(settings['model.name'])}, {how} on {data}"


def _training(config: ConfigDict, dataset: Dataset, jtt_stage: dict[str, Any] | None) -> dict[str, Any]:
    return {
        **{key: config.train[key] for key in ("frozen", "loss", "sampler")},
        "attribute_from": recipe.attribute_from(config, dataset.source.has_attribute),
        "jtt": jtt_stage
        and {key: jtt_stage[key] for key in ("steps", "copies")} | {"errors": len(jtt_stage["errors"])},
    }
