"""A finished run adds its training and its repairs to what the pipeline writes."""

from collections.abc import Mapping
from typing import Any

from vitspur import files, pipeline
from vitspur.checks.base import Results
from vitspur.checks.listing import FURTHER_CHECKS
from vitspur.config import flatten
from vitspur.devices import hosts
from vitspur.display.sections import Section
from vitspur.display.tables import MAX_ROWS, group_table
from vitspur.errors import without_folders
from vitspur.pipeline import Examination, Supplement
from vitspur.repairs.refitting import Refits
from vitspur.report import titles
from vitspur.results import cost, formats, tensorboard
from vitspur.results.written import WrittenFiles
from vitspur.runs import provenance
from vitspur.training import curves, epochs, jtt, recipe
from vitspur.training.job import Job, Trained

# TensorBoard gets none of the figures below these keys.
TOO_DETAILED = (".groups.", ".classes.", ".settings.", ".threshold")


@hosts.on_leader
def write(
    job: Job,
    began: dict[str, Any],
    fingerprints: dict[str, str],
    trained: Trained,
    examination: Examination,
    refits: Refits,
) -> dict[str, Any]:
    """Returns the results. They are written last, so a folder that has them has the rest too."""
    config = job.config
    folder = job.folder
    folder.check_claim()
    jtt_stage = jtt.stored(folder)
    earlier = folder.stored_results() or {}
    for split in trained.kept_splits:
        examination.results["splits"][split]["loss"] = earlier["splits"][split]["loss"]
    results = {
        "format_version": formats.RUN_VERSION,
        "step": trained.step,
        "resumed_from": trained.resumed_from,
        "selection": config.train.select,
        **provenance.labels(config, began),
        "warnings": pipeline.warnings(examination.results, job.dataset),
        **examination.results,
        "epochs": epochs.from_history(trained.history) if config.train.epoch_curves else None,
        "training": _training(job, jtt_stage),
        "refit": ((earlier.get("refit") or {}) | refits.entries) or None,
        "refitted_head": refits.chosen,
        "repair": refits.comparison,
    }

    written = WrittenFiles(folder.path)
    pngs = pipeline.write(examination, results, _supplement(job, results, trained, refits), written).pngs
    seconds = cost.of_steps(trained.history, config.train.batch_size) + (jtt_stage["seconds"] if jtt_stage else 0)
    cost.write(folder, seconds, refits.seconds)
    tensorboard.write_findings(folder.tensorboard, trained.step, _scalars(job, results), pngs)
    written.store()
    files.write_json(folder.results, results)
    folder.write_evaluation(config, fingerprints)
    return results


def _training(job: Job, jtt_stage: Mapping[str, Any] | None) -> dict[str, Any]:
    train = job.config.train
    of_jtt = None
    if jtt_stage:
        of_jtt = {"steps": jtt_stage["steps"], "copies": jtt_stage["copies"], "errors": len(jtt_stage["errors"])}
    return {
        "frozen": train.frozen,
        "optimizer": train.optimizer,
        "freeze": list(train.freeze),
        "loss": without_folders(train.loss),
        "sampler": train.sampler,
        "attribute_from": recipe.attribute_from(job.config, job.dataset.source.has_attribute),
        "jtt": of_jtt,
    }


def _supplement(job: Job, results: Results, trained: Trained, refits: Refits) -> Supplement:
    config = job.config
    source = job.dataset.source
    plots = {"curves": lambda _: curves.plot(trained.history, source.group_names)}
    if results["epochs"]:
        plots["epochs"] = lambda _: epochs.plot(results["epochs"])
    data = titles.of_data(config.data.name, config.data.source, results["paper"]["data"])
    how = "with a head trained" if config.train.frozen else "fine-tuned"
    return Supplement(
        title=f"{titles.of_model(config.model.name)}, {how} on {data}",
        facts={"Model": titles.of_model(config.model.name), "Data": data},
        settings=flatten(config),
        sections=[Section("Curves", pictures=list(plots)), Section("Data", tables=[group_table(source, MAX_ROWS)])],
        plots=plots,
        files=refits.files,
        drafts=refits.drafts,
        untouched=[f"predictions/{split}.csv" for split in trained.kept_splits],
    )


def _scalars(job: Job, results: Results) -> dict[str, float]:
    """Returns the checks' and the refits' figures, and those of the splits that training did not log."""
    records = {check.name: check.record_in(results) or {} for check in FURTHER_CHECKS}
    scalars = {
        key.replace(".", "/"): value
        for key, value in flatten(records | {"refit": results["refit"] or {}}).items()
        if isinstance(value, float) and not any(part in key for part in TOO_DETAILED)
    }
    logged_in_training = flatten(job.folder.stored_config() or {})["eval.splits"]
    for split, result in results["splits"].items():
        if split not in logged_in_training:
            scalars |= tensorboard.split_scalars(split, result)
    return scalars
