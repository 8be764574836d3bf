"""Spurious OOD detection asks whether the model notices images that have the attribute but no object."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.context import Context
from vitspur.checks.ood import images, scores
from vitspur.checks.ood.images import OodImages
from vitspur.data import splitting
from vitspur.data.formats.folders import is_composed
from vitspur.display.figures import BLUE, ORANGE, tidy
from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.results.arrays import Arrays

SCORE_NAMES = {"energy": "energy", "max_softmax": "maximum softmax", "feature_distance": "feature distance"}
SCORE_AXES = {"energy": "logsumexp of the logits", "max_softmax": "log-odds", "feature_distance": "minus the distance"}
ROUNDING = 0.02  # of the energy of probabilities, which add up to 1
BINS = 30


class OodDetection(Check):
    name = "ood"
    title = "Spurious OOD detection"
    question = "Is it less sure of images that show none of its classes?"
    needs = "other_images"
    pictures = ("ood",)

    def reason_to_skip(self, context: Context) -> str | None:
        if not (context.settings.ood or context.dataset.source.ood):
            return "there are no OOD images: set data.ood"
        return super().reason_to_skip(context)

    def read_inputs(self, context: Context) -> None:
        if context.settings.ood or self.will_run(context):
            context.read(read_ood_images)

    def describe_inputs(self, context: Context) -> list[str]:
        if context.settings.ood or self.will_run(context):
            return [f"OOD images: {len(context.read(read_ood_images).images.records):,}"]
        return []

    def announce(self, context: Context) -> None:
        if _why_no_features(context):
            return
        context.classifier.expect(context.dataset.images("test"), "features")
        if len(context.dataset.records("train")) <= context.settings.feature_bank:
            context.classifier.expect(context.dataset.images("train"), "features")

    def run(self, context: Context) -> Outcome:
        ood = context.read(read_ood_images)
        bank_rows = _bank_rows(context)
        inputs = [ood.images.fingerprint, ood.images.ids.tolist(), bank_rows]
        arrays = context.arrays.remembered("ood", inputs, lambda: _compute_scores(context, bank_rows))
        names = [name for name in scores.SCORES if f"test_{name}" in arrays]
        has_energy = any(np.abs(arrays[f"{side}_energy"]).max() >= ROUNDING for side in ("test", "ood"))
        if not has_energy:
            names.remove("energy")
        detections = {name: scores.detection(arrays[f"test_{name}"], arrays[f"ood_{name}"]) for name in names}
        about = {
            "method": _method(context, len(bank_rows), has_energy),
            "paper": ood.official,
            "count": len(ood.images.records),
        }
        record = dict.fromkeys(scores.SCORES) | detections
        return Outcome(record, about=about, figures={"ood": lambda _: _plot(arrays, detections)})

    def sections(self, results: Results) -> list[Section]:
        detections = {SCORE_NAMES[name]: detection for name, detection in results[self.name].items() if detection}
        name, first = next(iter(detections.items()))
        sentence = (
            f"A threshold on the {name} score that keeps 95% of the test images also lets {first['fpr95']:.1%} of the "
            f"images that belong to no class pass. Its AUROC is {first['auroc']:.1%}; 50% is chance."
        )
        rows = [[name, percent(figures["auroc"]), percent(figures["fpr95"])] for name, figures in detections.items()]
        method = results["analyses"][self.name]["method"]
        table = Table("OOD detection", ["score", "AUROC", "FPR95"], rows, notes=[method])
        return [Section(self.title, [sentence], self.pictures, [table])]


def read_ood_images(context: Context) -> OodImages:
    location = context.settings.ood
    if not location:
        return images.built_in(context.dataset, context.progress)
    given = images.read(location, context.dataset, context.progress)
    context.fingerprints["data.ood"] = given.images.fingerprint
    return dataclasses.replace(given, official=given.official and not is_composed(location))


def _why_no_features(context: Context) -> str:
    if "features" in context.classifier.lacks:
        return context.classifier.lacks["features"]
    return "" if context.dataset.records("train") else "there are no training images"


def _bank_rows(context: Context) -> list[int]:
    """Returns the training images among which the feature distance looks for neighbours."""
    training = context.dataset.records("train")
    sample = {record.id for record in splitting.shuffled(training, seed=0)[: context.settings.feature_bank]}
    return [row for row, record in enumerate(training) if record.id in sample]


def _compute_scores(context: Context, bank_rows: list[int]) -> Arrays:
    classifier = context.classifier
    bank = None
    if not _why_no_features(context):
        bank = classifier.features(context.dataset.images("train").subset(bank_rows))
    arrays = {}
    for side, shown in (("test", context.dataset.images("test")), ("ood", context.read(read_ood_images).images)):
        arrays[f"{side}_ids"] = shown.ids
        if bank is not None:  # First, so that the same pass gives the logits.
            arrays[f"{side}_feature_distance"] = scores.feature_distance(classifier.features(shown), bank)
        logits = classifier.logits(shown)
        arrays[f"{side}_energy"] = scores.energy(logits)
        arrays[f"{side}_max_softmax"] = scores.max_softmax(logits)
    return arrays


def _method(context: Context, bank_size: int, has_energy: bool) -> str:
    ood = context.read(read_ood_images)
    method = (
        f"The {len(context.dataset.records('test')):,} test images, which are the positive class, against the "
        f"{len(ood.images.records):,} OOD images {ood.description}. FPR95 is the share of OOD scores at or above the "
        "threshold that keeps 95% of the test images; lower is better. Energy is the paper's score."
    )
    if reason := _why_no_features(context):
        method += f" Feature distance is left out, as {reason}."
    else:
        neighbour = scores.neighbours(bank_size)
        method += f" Feature distance is to neighbour number {neighbour} among {bank_size:,} training images."
    if not has_energy:
        method += " Energy is left out, as it needs logits and the model gives probabilities."
    return method


def _plot(arrays: Arrays, detections: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(detections), squeeze=False)[0]
    for axes, (name, detection) in zip(panels, detections.items(), strict=True):
        # In float32, since scores that differ by rounding alone cannot be cut into bins.
        sides = [arrays[f"{side}_{name}"].astype(np.float32) for side in ("test", "ood")]
        edges = _bin_edges(np.concatenate(sides))
        handles: list[Any] = [
            axes.stairs(np.histogram(side, edges)[0] / len(side), edges, fill=True, alpha=0.5, color=colour)
            for side, colour in zip(sides, (BLUE, ORANGE), strict=True)
        ]
        handles.append(axes.axvline(detection["threshold"], color="black", linestyle="--", linewidth=1))
        axes.set_title(f"{SCORE_NAMES[name]}\nAUROC {detection['auroc']:.1%}, FPR95 {detection['fpr95']:.1%}", size=10)
        axes.set_xlabel(SCORE_AXES[name])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        tidy(axes)
    panels[0].set_ylabel("share of the images")
    figure.legend(handles, ["test", "OOD", "keeps 95% of test"], loc="outside lower center", ncols=3, frameon=False)
    return figure


def _bin_edges(values: np.ndarray) -> np.ndarray:
    margin = 0 if values.max() > values.min() else 0.5
    return np.linspace(values.min() - margin, values.max() + margin, BINS + 1, dtype=np.float64)
