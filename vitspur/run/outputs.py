"""What a finished run leaves in its folder."""

from typing import Any

from ml_collections import ConfigDict

from vitspur import files
from vitspur.analysis.finding import finding
from vitspur.analysis.groups import only_prediction
from vitspur.config import flatten
from vitspur.data.records import SPLITS
from vitspur.data.store import Dataset
from vitspur.report import figures, page, predictions
from vitspur.run import data, provenance
from vitspur.run.folder import FORMAT_VERSION, RunFolder
from vitspur.run.loop import Outcome


def write(
    config: ConfigDict, folder: RunFolder, dataset: Dataset, origins: dict[str, Any], outcome: Outcome
) -> dict[str, Any]:
    source, groups = dataset.source, data.groups_of(dataset.source)
    evaluations = sorted(outcome.evaluations, key=lambda evaluation: SPLITS.index(evaluation.split))
    headline = evaluations[-1] if evaluations else None
    one_class = [
        f"The model predicts one class, {name}, for every {evaluation.split} image. It has not learnt the task."
        for evaluation in evaluations
        if (name := only_prediction(evaluation.result))
    ]
    results = {
        "format_version": FORMAT_VERSION,
        "step": outcome.step,
        "resumed_from": outcome.resumed_from,
        "selection": config.train.select,
        "finding": headline and finding(headline.result, headline.split, groups, source.attribute_name),
        "paper": provenance.matches_paper(config, origins),
        "notes": provenance.notes(config, origins),
        "warnings": one_class + data.warnings(dataset),
        "splits": {evaluation.split: {**evaluation.result, "loss": evaluation.loss} for evaluation in evaluations},
    }

    for evaluation in evaluations:
        table = predictions.render(
            dataset.records(evaluation.split), evaluation.logits, source.classes, source.attributes
        )
        files.write_atomically(folder.predictions / f"{evaluation.split}.csv", table)

    drawn = {"groups": figures.group_accuracy(headline.result, headline.split)} if headline else {}
    drawn["curves"] = figures.curves(outcome.history, groups.names)
    pngs = {name: figures.render(figure, "png") for name, figure in drawn.items()}
    for name, figure in drawn.items():
        files.write_atomically(folder.figures / f"{name}.png", pngs[name])
        files.write_atomically(folder.figures / f"{name}.pdf", figures.render(figure, "pdf"))

    files.write_atomically(folder.report, page.render(results, flatten(config), data.group_table(source), pngs))
    files.write_json(folder.results, results)
    return results
