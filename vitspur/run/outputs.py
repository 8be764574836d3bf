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
from vitspur.run import data, epochs, pictures, provenance
from vitspur.run.analyses import Found
from vitspur.run.folder import FORMAT_VERSION, RunFolder
from vitspur.run.loop import Outcome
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
    source = dataset.source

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


def _results(config: ConfigDict, dataset: Dataset, origins: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    source, headline = dataset.source, outcome.headline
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
        "finding": headline and finding(headline.result, headline.split, data.groups_of(source), source.attribute_name),
        "paper": provenance.matches_paper(config, origins),
        "notes": provenance.notes(config, origins),
        "warnings": one_class + data.warnings(dataset),
        "splits": {evaluation.split: {**evaluation.result, "loss": evaluation.loss} for evaluation in evaluations},
        "epochs": epochs.from_history(outcome.history) if config.train.epoch_curves else None,
    }
