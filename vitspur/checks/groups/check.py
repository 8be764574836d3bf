"""Accuracy by group is the main result: its tables, each attribute's verdict, the predictions and the mistakes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from vitspur.checks.base import Check, Outcome, Results
from vitspur.checks.context import Context, Settings
from vitspur.checks.findings import Finding
from vitspur.checks.groups import assessment, findings, mistakes, plots, sentences, tables
from vitspur.checks.groups.assessment import Answers, TrainingImages
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import SPLITS, Record, Source, labels_and_attributes
from vitspur.display.gallery import Gallery
from vitspur.display.sections import Section
from vitspur.display.tables import MAX_ROWS, accuracy_table, accuracy_tables, in_points
from vitspur.errors import first_few
from vitspur.results import predictions
from vitspur.stats import metrics
from vitspur.stats.groups import by_group, groups_of
from vitspur.stats.performance import OperatingPoint, performance
from vitspur.stats.scored import Scored, units_of
from vitspur.stats.verdicts import WORDS

PLOT = "groups"
MISTAKES = "mistakes"
ATTRIBUTE_PLOTS = tuple(f"attribute_{number}" for number in range(1, 11))
METRICS_NOTE = (
    "The majority baseline is the accuracy of always answering the commonest class. Balanced accuracy gives each class "
    "the same weight. AUROC is how well the scores rank the images, from 50% for chance to 100%. Calibration error is "
    "the mean gap between the model's confidence and its accuracy."
)


class GroupAccuracy(Check):
    """Its record is the top of the results: `splits`, `attributes`, and the verdict that they give."""

    name = "groups"
    title = "Groups"
    question = "Do the answers shift with a column of the table, such as the hospital or the camera?"
    pictures = (PLOT, MISTAKES, *findings.EXAMPLES, *ATTRIBUTE_PLOTS)

    def is_asked_for(self, context: Context) -> bool:
        return bool(context.settings.splits)

    def reason_to_skip(self, context: Context) -> None:
        return None

    def read_inputs(self, context: Context) -> None:
        _operating_point(context.settings).positive(context.classes)

    def entries(self, record: Mapping[str, Any] | None) -> dict[str, Any]:
        return dict(record or {"verdict": None, "finding": None, "splits": {}, "attributes": {}})

    def record_in(self, results: Results) -> Any:
        return results.get("splits")

    def run(self, context: Context) -> Outcome:
        source = context.dataset.source
        point = _operating_point(context.settings)
        splits = [split for split in SPLITS if split in context.settings.splits]
        answers = {}
        by_split = {}
        files: dict[str, str] = {}
        for split in splits:
            images = context.dataset.images(split)
            answers[split] = _answers(context, images)
            by_split[split] = _result(context, images, answers[split].scored, point)
            files |= _files(split, images, answers[split], source)

        judged = splits[-1]  # test, or else the nearest thing to it
        training = source.in_split("train")
        in_training = TrainingImages(labels_and_attributes(training)[0], source.columns(training))
        record = {
            "splits": by_split,
            **assessment.assess(answers, by_split[judged], point, in_training, context.num_tasks),
        }
        galleries = _galleries(record, source.in_split(judged), answers[judged], source)
        return Outcome(record, figures=_plots(record), galleries=galleries, files=files)

    def findings(self, results: Results) -> list[Finding]:
        return [findings.of_attribute(name, record, results) for name, record in results["attributes"].items()]

    def reach(self, results: Results) -> str:
        count = results["splits"][results["judged_on"]]["count"]
        if not results["attributes"]:
            return f"No column was given, so its {count:,} images show only each class's accuracy."
        limits = [record["ruled_out"] for record in results["attributes"].values() if record["verdict"] == "none_found"]
        sentence = f"It compared {count:,} images by {first_few(list(results['attributes']))}."
        if limits:
            sentence += f" Where it found nothing, a shift of over {in_points(max(limits))} points is ruled out."
        return sentence

    def without_attribute(self, results: Results) -> Finding:
        advice = (
            "Note for each image what you suspect, such as its source, background or camera, in a column of the table. "
            "Then ask again, with that column as the attribute."
        )
        sentence = sentences.without_attribute(results["splits"][results["judged_on"]])
        return Finding("no attribute was given", "inconclusive", sentence, evidence="groups", advice=[advice])

    def sections(self, results: Results) -> list[Section]:
        split = results["judged_on"]
        judged = results["splits"][split]
        sections = [_attribute_section(results, place) for place in range(len(results["attributes"]))]
        shows_the_plot = any(PLOT in section.pictures for section in sections)
        of_metrics = [
            tables.metrics_table("Metrics", "split", results["splits"]),
            tables.confusion_table(judged, split),
        ]
        sections.append(Section("Metrics", tables=of_metrics, notes=[METRICS_NOTE]))
        # An audit has one split, whose groups its attributes show.
        if "audit" not in results or not results["attributes"]:
            last_first = accuracy_tables(results, MAX_ROWS)[::-1]
            sections.append(Section(self.title, pictures=[] if shows_the_plot else [PLOT], tables=last_first))
        notes = ["The worst group has none."] if judged["worst_group"] == 1 else []
        return [*sections, Section("Mistakes", pictures=[MISTAKES], notes=notes)]


def _operating_point(settings: Settings) -> OperatingPoint:
    return OperatingPoint(settings.positive_class, settings.threshold)


def _answers(context: Context, images: ImageSet) -> Answers:
    classifier = context.classifier
    predicted = classifier.predicted(images)  # Only a pass may show that it lacks scores.
    logits = None if "scores" in classifier.lacks else classifier.logits(images)
    scored = Scored(context.classes, images.labels, predicted, logits, units_of(images.records))
    return Answers(scored, context.dataset.source.columns(images.records))


def _result(context: Context, images: ImageSet, scored: Scored, point: OperatingPoint) -> dict[str, Any]:
    _, attributes = labels_and_attributes(images.records)
    accuracy = by_group(scored, attributes, groups_of(context.dataset.source), context.classifier.counts(images))
    loss = None if scored.logits is None else metrics.loss(scored.logits, scored.labels)
    return {**accuracy, "loss": loss, **performance(scored, point)}


def _files(split: str, images: ImageSet, answers: Answers, source: Source) -> dict[str, str]:
    records = images.records
    scored = answers.scored
    table = predictions.render(records, scored.logits, source.classes, source.attributes, scored.predicted)
    return {
        f"predictions/{split}.csv": table,
        f"analyses/attributes_{split}.csv": predictions.render_attributes(records, answers.columns),
        f"analyses/digests_{split}.csv": predictions.render_digests(records, images.digests),
    }


def _plots(results: Results) -> dict[str, Callable[[Results], Figure]]:
    """Returns the groups' plot, and one for each of the strongest attributes that has other groups."""
    split = results["judged_on"]
    shown = {PLOT: results["splits"][split]}
    for name, record in zip(ATTRIBUTE_PLOTS, results["attributes"].values(), strict=False):
        if record["splits"][split]["groups"] != shown[PLOT]["groups"]:
            shown[name] = record["splits"][split]

    def plot(result: Results, _: Results) -> Figure:
        return plots.group_accuracy(result, split)

    return {name: functools.partial(plot, result) for name, result in shown.items()}


def _galleries(results: Results, records: Sequence[Record], answers: Answers, source: Source) -> dict[str, Gallery]:
    worst = results["splits"][results["judged_on"]]["worst_group_name"]
    labels, attributes = labels_and_attributes(records)
    members = labels * len(source.attributes) + attributes == source.group_names.index(worst)
    galleries = {MISTAKES: mistakes.of_group(records, answers.scored, members, worst)}
    columns = {column.name: column for column in answers.columns}
    for picture, (name, record) in zip(findings.EXAMPLES, results["attributes"].items(), strict=False):
        if record["effect"] and record["effect"]["clear"]:
            galleries[picture] = mistakes.of_effect(records, answers.scored, columns[name], record["effect"])
    return galleries


def _attribute_section(results: Results, place: int) -> Section:
    name, record = list(results["attributes"].items())[place]
    split = results["judged_on"]
    result = record["splits"][split]
    has_own_groups = result["groups"] != results["splits"][split]["groups"]
    return Section(
        f"{name}: {WORDS[record['verdict']].lower()}",
        [record["finding"]],
        pictures=ATTRIBUTE_PLOTS[place : place + 1] if has_own_groups else [PLOT],
        tables=[
            accuracy_table(f"Accuracy by class/{name}", result, MAX_ROWS),
            tables.metrics_table(f"Metrics by {name}", name, result["values"]),
        ],
    )
