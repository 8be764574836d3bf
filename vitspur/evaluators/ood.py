"""Spurious OOD detection asks whether the model notices images that have the attribute but no object."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur.analysis import ood
from vitspur.data import splitting
from vitspur.data.formats.folders import is_composed
from vitspur.data.probes.ood import OodImages, built_in, read
from vitspur.evaluators.base import Evaluator, Findings, Results
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress
from vitspur.report.figures import BLUE, ORANGE, tidy
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.workdir.arrays import ArrayFolder, Arrays

SCORE_NAMES = {"energy": "energy", "max_softmax": "maximum softmax", "feature_distance": "feature distance"}
ROUNDING = 0.02
SCORE_AXES = {"energy": "logsumexp of the logits", "max_softmax": "log-odds", "feature_distance": "minus the distance"}


class OodDetection(Evaluator):
    name, title, needs, pictures = "ood", "Spurious OOD detection", "other_images", ("ood",)
    ood: OodImages | None = None

    def reason_to_skip(self) -> str | None:
        if not (self.options.ood or self.dataset.source.ood):
            return "there are no OOD images: set data.ood"
        return super().reason_to_skip()

    def read(self, will_run: bool, progress: Progress) -> None:
        if location := self.options.ood:
            given = read(location, self.dataset, progress)
            self.ood = dataclasses.replace(given, official=given.official and not is_composed(location))
            self.fingerprints["data.ood"] = given.images.fingerprint
        elif will_run:
            self.ood = built_in(self.dataset, progress)

    def announce(self, predictor: Predictor) -> None:
        if "features" not in predictor.lacks and self.dataset.records("train"):
            predictor.expect(self.dataset.images("test"), "features")
            if len(self.dataset.records("train")) <= self.options.feature_bank:
                predictor.expect(self.dataset.images("train"), "features")

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        assert self.ood
        images, test, training = self.ood.images, self.dataset.images("test"), self.dataset.records("train")
        sample = {record.id for record in splitting.shuffled(training, seed=0)[: self.options.feature_bank]}
        rows = [row for row, record in enumerate(training) if record.id in sample]
        no_features = predictor.lacks.get("features") or "there are no training images" * (not training)

        def compute() -> Arrays:
            arrays = {"test_ids": test.ids, "ood_ids": images.ids}
            bank = None if no_features else predictor.features(self.dataset.images("train").subset(rows))
            for side, shown in (("test", test), ("ood", images)):
                if bank is not None:
                    arrays[f"{side}_feature_distance"] = ood.feature_distance(predictor.features(shown), bank)
                logits = predictor.logits(shown)
                arrays |= {f"{side}_energy": ood.energy(logits), f"{side}_max_softmax": ood.max_softmax(logits)}
            return arrays

        arrays = stored.remembered("ood", [images.fingerprint, images.ids.tolist(), rows], compute)
        scores = [name for name in ood.SCORES if f"test_{name}" in arrays]
        # Probabilities add up to 1, which leaves nothing of the energy but its rounding.
        normalised = all(np.abs(arrays[f"{side}_energy"]).max() < ROUNDING for side in ("test", "ood"))
        scores = [name for name in scores if name != "energy" or not normalised]
        found = {name: ood.detection(arrays[f"test_{name}"], arrays[f"ood_{name}"]) for name in scores}
        distance = f"to neighbour number {ood.neighbours(len(rows))} among {len(rows):,} training images"
        method = (
            f"The {len(test.records):,} test images, which are the positive class, against the {len(images.records):,} "
            f"OOD images {self.ood.description}. FPR95 is the share of OOD scores at or above the threshold "
            "that keeps 95% of the test images; lower is better. Energy is the paper's score. Feature distance is "
            f"{f'left out, as {no_features}' if no_features else distance}."
        ) + " Energy is left out, as it needs logits and the model gives probabilities." * normalised
        about = {"method": method, "paper": self.ood.official, "count": len(images.records)}
        return Findings({self.name: dict.fromkeys(ood.SCORES) | found}, about, {"ood": lambda _: plot(arrays, found)})

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        found = results[cls.name]
        score, first = next((name, one) for name, one in found.items() if one)
        method = results["analyses"][cls.name]["method"]
        rows: list[Sequence[str]] = [
            [SCORE_NAMES[name], percent(one["auroc"]), percent(one["fpr95"])] for name, one in found.items() if one
        ]
        finding = (
            f"A threshold on the {SCORE_NAMES[score]} score that keeps 95% of the test images also lets "
            f"{first['fpr95']:.1%} of the images that belong to no class pass. Its AUROC is "
            f"{first['auroc']:.1%}; 50% is chance."
        )
        table = Table("OOD detection", ["score", "AUROC", "FPR95"], rows, [], [method])
        return [Section(cls.title, finding, cls.pictures, [table])]


def plot(scores: Mapping[str, np.ndarray], results: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        sides = scores[f"test_{name}"], scores[f"ood_{name}"]
        # In float32, since scores that differ by rounding alone cannot be cut into bins.
        low, high = (np.float32(end(np.concatenate(sides))) for end in (np.min, np.max))
        edges = np.linspace(*((low, high) if high > low else (low - 0.5, high + 0.5)), 31, dtype=np.float64)
        handles: list[Any] = [
            axes.stairs(
                np.histogram(side.astype(np.float32), edges)[0] / len(side), edges, fill=True, alpha=0.5, color=colour
            )
            for side, colour in zip(sides, (BLUE, ORANGE), strict=True)
        ]
        handles.append(axes.axvline(result["threshold"], color="black", linestyle="--", linewidth=1))
        axes.set_title(f"{SCORE_NAMES[name]}\nAUROC {result['auroc']:.1%}, FPR95 {result['fpr95']:.1%}", size=10)
        axes.set_xlabel(SCORE_AXES[name])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        tidy(axes)
    panels[0].set_ylabel("share of the images")
    figure.legend(handles, ["test", "OOD", "keeps 95% of test"], loc="outside lower center", ncols=3, frameon=False)
    return figure
