"""What a finished run leaves in its folder."""

from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from vitspur import files
from vitspur.analysis.finding import finding
from vitspur.analysis.groups import only_prediction
from vitspur.config import flatten
from vitspur.data.records import SPLITS
from vitspur.data.store import Dataset
from vitspur.report import figures, page, predictions, sections, tensorboard
from vitspur.run import cost, data, epochs, jtt, pictures, provenance, recipe
from vitspur.run.analyses import Found
from vitspur.run.folder import FORMAT_VERSION, RunFolder
from vitspur.run.refitting import Refits
from vitspur.run.stepping import Outcome
from vitspur.training import hosts


@hosts.on_leader
def write(
    config: ConfigDict,
    folder: RunFolder,
    dataset: Dataset,
    origins: dict[str, Any],
    outcome: Outcome,
    found: Found | None = None,
    already_written: Collection[str] = (),
) -> dict[str, Any]:
    """The predictions of the splits that are `already_written` are left alone."""
    folder.check_claim()
    results = (folder.stored_results() or {}) | _results(config, dataset, origins, outcome)
    results |= found.results if found else {}
    source, refits, jtt_stage = dataset.source, found.refits if found else Refits(), jtt.stored(folder)
    results["training"] = _training(config, dataset, jtt_stage)
    results |= {"refit": ((results.get("refit") or {}) | refits.entries) or None, "refitted_head": refits.chosen}
    for name, content in refits.files.items():
        files.write_atomically(folder.refit / name, content)
    if found and found.slices and not folder.slices.exists():  # The user may have corrected it.
        files.write_atomically(folder.slices, found.slices.table)
    seconds = cost.of_steps(outcome.history, config.train.batch_size) + (jtt_stage["seconds"] if jtt_stage else 0)
    cost.write(folder, seconds, refits.seconds)

    for evaluation in outcome.evaluations:
        if evaluation.split not in already_written:
            records = dataset.records(evaluation.split)
            table = predictions.render(records, evaluation.logits, source.classes, source.attributes)
            files.write_atomically(folder.predictions / f"{evaluation.split}.csv", table)

    galleries = pictures.galleries(dataset, outcome, found)
    pngs = {}
    for name, figure in pictures.plots(results, dataset, outcome, found, galleries):
        pngs[name] = figures.save(figure, folder.figures, name)
    for name in set(pictures.NAMES) - set(pngs):  # Of pairs that flipped before others were given, say.
        figures.remove(folder.figures, name)

    logged_in_training = flatten(folder.stored_config() or {})["eval.splits"]
    scalars = sections.scalars(results)
    for evaluation in outcome.evaluations:
        scalars |= {} if evaluation.split in logged_in_training else evaluation.scalars()
    tensorboard.write_findings(folder.tensorboard, outcome.step, scalars, pngs)

    report = page.render(results, flatten(config), data.group_table(source), pngs, galleries)
    files.write_atomically(folder.report, report)
    files.write_json(folder.results, results)
    folder.write_evaluation(config, found.probes.fingerprints if found else {})
    return results


def _training(config: ConfigDict, dataset: Dataset, jtt_stage: dict[str, Any] | None) -> dict[str, Any]:
    return {
        **{key: config.train[key] for key in ("frozen", "loss", "sampler")},
        "attribute_from": recipe.attribute_from(config, dataset.source.has_attribute),
        "jtt": jtt_stage
        and {key: jtt_stage[key] for key in ("steps", "copies")} | {"errors": len(jtt_stage["errors"])},
    }


def _results(config: ConfigDict, dataset: Dataset, origins: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    source, headline = dataset.source, outcome.headline
    attribute = source.attribute_name, source.model_labelled
    evaluations = sorted(outcome.evaluations, key=lambda evaluation: SPLITS.index(evaluation.split))
    one_class = [
        f"The model predicts one class, {name}, for every {evaluation.split} image. It has not learnt the task."
        for evaluation in evaluations
        if (name := only_prediction(evaluation.result))
    ]
    return {
        "format_version": FORMAT_VERSION,
        "step": outcome.step,
        "resumed_from": outcome.resumed_from,
        "selection": config.train.select,
        "finding": headline and finding(headline.result, headline.split, data.groups_of(source), *attribute),
        "paper": provenance.matches_paper(config, origins),
        "notes": provenance.notes(config, origins),
        "warnings": one_class + data.warnings(dataset),
        "splits": {evaluation.split: {**evaluation.result, "loss": evaluation.loss} for evaluation in evaluations},
        "epochs": epochs.from_history(outcome.history) if config.train.epoch_curves else None,
    }
