"""Data and a classifier go in. The checks run, and their findings give the verdict and fill a folder.

`train`, `eval`, `audit` and `repair` all take these steps: `prepare`, `announce`, `examine` and `write`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from ml_collections import ConfigDict

from vitspur.checks import conclusion, review
from vitspur.checks.base import Check, EditingCheck, Outcome, Results
from vitspur.checks.conclusion import Conclusion
from vitspur.checks.context import Context, Settings
from vitspur.checks.groups import assessment
from vitspur.checks.listing import CHECKS, FURTHER_CHECKS
from vitspur.classifiers.base import Lacks
from vitspur.data import preparation
from vitspur.data.image_sets import ImageSet
from vitspur.data.store import Dataset
from vitspur.display import figures
from vitspur.display.gallery import Gallery
from vitspur.display.sections import Section
from vitspur.errors import first_few
from vitspur.progress import Progress
from vitspur.report import cards, checklist, contents, lead, privacy
from vitspur.report.page import Known, Page
from vitspur.results import predictions
from vitspur.results.written import WrittenFiles
from vitspur.stats import verdicts
from vitspur.stats.groups import only_prediction

REPORT = "report.html"

Plots = Mapping[str, Callable[[Results], Figure]]


@dataclasses.dataclass(frozen=True)
class Examination:
    context: Context
    outcomes: Mapping[str, Outcome]  # by check
    results: dict[str, Any]  # the checks' keys of `results.json`
    conclusion: Conclusion | None
    kept: Sequence[Check]  # those whose results are an earlier evaluation's


@dataclasses.dataclass(frozen=True)
class Supplement:
    """Holds what a run or an audit adds to the checks' part of its folder."""

    title: str
    facts: Mapping[str, str]  # on the model and the data, for the first screen
    settings: Mapping[str, Any]
    sections: Sequence[Section] = ()
    plots: Plots = dataclasses.field(default_factory=dict)
    files: Mapping[str, str | bytes] = dataclasses.field(default_factory=dict)
    drafts: Mapping[str, str] = dataclasses.field(default_factory=dict)  # files to correct, which are never replaced
    untouched: Sequence[str] = ()  # files that stay as they are, though a check has made them again


class Written(NamedTuple):
    page: str
    pngs: dict[str, bytes]


def prepare(context: Context) -> Context:
    """Reads every check's inputs."""
    for check in CHECKS:
        check.read_inputs(context)
    return context


def new_context(
    dataset: Dataset, config: ConfigDict, lacks: Lacks, progress: Progress, interventions: Sequence[str] = ()
) -> Context:
    """Returns the context for a classifier that `lacks` these. `interventions` add to the config's."""
    values = {"seed": config.seed, **config.data, **config.eval}
    values["interventions"] = (*config.eval.interventions, *interventions)
    values["masks_of_every_split"] = bool(values["interventions"] or config.train.swap)
    settings = Settings(**{field.name: values[field.name] for field in dataclasses.fields(Settings)})
    return Context(dataset, settings, lacks, sum(check.most_tests for check in CHECKS), progress)


def will_edit(context: Context) -> bool:
    return any(isinstance(check, EditingCheck) and check.will_run(context) for check in CHECKS)


def announce(context: Context) -> None:
    """Tells the classifier what its first pass over each set of images is to keep."""
    for check in CHECKS:
        if check.will_run(context):
            check.announce(context)


def examine(context: Context, earlier: Results | None = None) -> Examination:
    """Runs the checks. One that does not run keeps what the `earlier` results of the same model have."""
    announce(context)
    outcomes = {check.name: check.why_not(context) or check.run(context) for check in CHECKS}
    kept = _keep_earlier(outcomes, earlier) if earlier else []

    results: dict[str, Any] = {}
    for check in CHECKS:
        results |= check.entries(outcomes[check.name].record)
    results["analyses"] = {name: outcome.about for name, outcome in outcomes.items() if outcome.about}
    results["skipped"] = {name: outcome.reason for name, outcome in outcomes.items() if outcome.reason}
    for outcome in outcomes.values():
        results["skipped"] |= outcome.skipped_parts
    if context.known_cues:
        results["known_cues"] = [cue.stored() for cue in context.known_cues]
    results["checks"] = [_status(check, outcomes[check.name], results, check in kept) for check in CHECKS]
    results["cues"] = conclusion.cues(results)
    concluded = conclusion.conclude(results, outcomes)
    results |= concluded.entries() if concluded else {"leading": None}
    return Examination(context, outcomes, results, concluded, kept)


def warnings(results: Results, dataset: Dataset) -> list[str]:
    """Returns what could make the results worthless."""
    one_class = [
        f"The model predicts one class, {name}, for every {split} image. It has not learnt the task."
        for split, result in results["splits"].items()
        if (name := only_prediction(result)) and result["average"] < 1
    ]
    untested = [f"“{cue.name}”" for cue in conclusion.reviewed_but_not_met(results) if cue.decision == "shortcut"]
    of_the_review = []
    if untested:
        of_the_review.append(
            f"The review marks {first_few(untested)} as a shortcut, which could not be tested here: too few of these "
            "images have it, or its check did not run."
        )
    return [*one_class, *of_the_review, *assessment.warnings(results), *preparation.warnings(dataset)]


def write(examination: Examination, results: Results, supplement: Supplement, folder: WrittenFiles) -> Written:
    """Writes the tables, the figures and the page. `results.json` is left to the caller, as it must come last."""
    outcomes = examination.outcomes.values()
    source = examination.context.dataset.source
    every_gallery = (item for outcome in outcomes for item in outcome.galleries.items())
    galleries = {name: gallery for name, gallery in every_gallery if gallery.tiles or gallery.ordinary}
    numbers = privacy.numbers(source.records, galleries.values())

    files: dict[str, str | bytes] = {privacy.NUMBERS_FILE: privacy.numbers_table(numbers)}
    if source.skipped:
        files["skipped_rows.csv"] = predictions.render_skipped(source.skipped)
    if examined := _examined(examination, results):
        files[conclusion.CUES_FILE] = conclusion.cues_file(results, examination.outcomes, examined)
    parts: list[Outcome | Supplement] = [*outcomes, supplement]
    for part in parts:
        files |= part.files
        files |= {name: text for name, text in part.drafts.items() if not (folder.path / name).exists()}
    for name, content in files.items():
        if name not in supplement.untouched:
            folder.write(name, content)

    plots = {**supplement.plots, **{name: plot for outcome in outcomes for name, plot in outcome.figures.items()}}
    pngs = _draw(plots, galleries, results, examination.kept, folder)
    page = _page(examination, results, supplement, folder.path.name, galleries, numbers, pngs).html()
    folder.write(REPORT, page)
    return Written(page, pngs)


def _page(
    examination: Examination,
    results: Results,
    supplement: Supplement,
    folder_name: str,
    galleries: Mapping[str, Gallery],
    numbers: Mapping[str, int],
    pngs: Mapping[str, bytes],
) -> Page:
    context = examination.context
    records = (*context.training_rows, *context.dataset.source.records)
    truths = {record.id: context.classes[record.label] for record in records}
    concluded = examination.conclusion
    return Page(
        supplement.title,
        contents.summary(results, contents.further_sections(results)),
        results["warnings"],
        contents.all_sections(results, supplement.sections, supplement.settings),
        pngs,
        notes=results["notes"],
        lead=lead.lead(concluded, results, galleries, folder_name) if concluded else None,
        facts=supplement.facts,
        cards=cards.cards(results, galleries),
        review=cards.earlier_review(results),
        checklist=checklist.items(results),
        galleries=galleries,
        images={name: Known(number, truths.get(name, "")) for name, number in numbers.items()},
    )


def _examined(examination: Examination, results: Results) -> ImageSet | None:
    """Returns the rows of the cues' file. A run has one only once it has had an intervention."""
    context = examination.context
    if will_edit(context):
        return context.examined()[0]
    return context.dataset.images("test") if "audit" in results else None


def _keep_earlier(outcomes: dict[str, Outcome], earlier: Results) -> list[Check]:
    """Puts earlier records in place of those that were not computed again, and returns their checks."""
    kept: list[Check] = []
    for check in FURTHER_CHECKS:
        has_lost_its_basis = any(check.rests_on == other.name for other in kept)
        if check.record_in(earlier) and (outcomes[check.name].status != "ran" or has_lost_its_basis):
            outcomes[check.name] = Outcome(check.record_in(earlier), about=earlier["analyses"].get(check.name, {}))
            kept.append(check)
    return kept


def _status(check: Check, outcome: Outcome, results: Results, is_kept: bool) -> dict[str, str | None]:
    reason = None
    verdict = None
    if outcome.status != "ran":
        reason = f"Not run, as {outcome.reason or 'it was not asked for'}."
    elif findings := review.findings_of(check, results):
        verdict = verdicts.strongest(finding.verdict for finding in findings)
    if is_kept:
        reason = "It is kept from an earlier evaluation."
    return {"name": check.name, "status": outcome.status, "reason": reason, "verdict": verdict}


def _draw(
    plots: Plots, galleries: Mapping[str, Gallery], results: Results, kept: Sequence[Check], folder: WrittenFiles
) -> dict[str, bytes]:
    """Writes the figures, removes those that an earlier evaluation drew and this one does not, and returns the PNGs."""
    place = folder.path / "figures"
    replaced = {*plots, *(name for check in CHECKS if check not in kept for name in check.pictures)}
    replaced_files = [f"figures/{name}.{suffix}" for name in sorted(replaced) for suffix in ("png", "pdf")]
    folder.save_changed(replaced_files)
    pngs = {name: figures.save(plot(results), place, name) for name, plot in plots.items()}
    pngs |= {name: figures.save(gallery.figure(), place, name) for name, gallery in galleries.items() if gallery.tiles}
    for name in replaced - pngs.keys():
        figures.remove(place, name)
    folder.note(replaced_files)
    for name in (name for check in kept for name in check.pictures):
        if (place / f"{name}.png").exists():
            pngs[name] = (place / f"{name}.png").read_bytes()
    return pngs
