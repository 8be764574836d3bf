"""Finished runs are averaged over their seeds."""

import collections
import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vitspur.checks import masked_attention
from vitspur.config import flatten
from vitspur.report import omissions
from vitspur.results.run_folder import RunFolder
from vitspur.study import labels, metrics, paper
from vitspur.study.metrics import METRICS
from vitspur.study.spec import Keys, Run, Settings, View
from vitspur.study.tables import StudyTable, as_mean, best_rows

POOLED = {"consistency", "consistency_conditional", "consistency_agreement"}


class Finished(NamedTuple):
    run: Run
    folder: RunFolder
    results: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Cell:
    mean: float | None = None
    deviation: float | None = None
    paper: Sequence[float] = ()


@dataclasses.dataclass(frozen=True)
class Row:
    keys: Mapping[str, Any]
    cells: Mapping[str, Cell]  # by metric
    words: Mapping[str, str]  # by heading
    swept: Settings = dataclasses.field(default_factory=dict)  # as chosen

    def record(self) -> dict[str, Any]:
        """Returns the row for CSV and JSON, with shares from 0 to 1, unrounded."""
        numbers: dict[str, Any] = {}
        for name, cell in self.cells.items():
            numbers |= {f"{name}_mean": cell.mean, f"{name}_deviation": cell.deviation}
            if cell.paper:
                numbers[f"{name}_paper"] = cell.paper[0]
        return {**self.keys, **self.swept, **numbers, **self.words}


class Member(NamedTuple):
    """Holds one seed's part of a row."""

    finished: Finished
    figures: Mapping[str, Any]  # its results, or those at one point of an axis


def rows(view: View, planned: Sequence[Run], finished: Sequence[Finished]) -> list[Row]:
    """Returns the rows in the study's order. A combination with no finished run gets an empty one."""
    by_settings: dict[Keys, dict[Keys, list[Member]]] = {run.row: {} for run in planned}
    for done in finished:
        by_point = by_settings[done.run.row]
        for point, figures in metrics.points(done.results, view.over):
            by_point.setdefault(tuple(point.items()), []).append(Member(done, figures))

    no_point = {view.over: ""} if view.over in metrics.AXES else {}
    listed = []
    for settings, by_point in by_settings.items():
        if not by_point:
            listed.append(_row(view, dict(settings) | no_point, []))
        listed += [_row(view, dict(settings + point), by_point[point]) for point in sorted(by_point, key=_rank)]
    swept = {run.row: run.swept for run in planned}
    return [dataclasses.replace(row, swept=swept[tuple(row.keys.items())[: len(planned[0].keys)]]) for row in listed]


def table(view: View, listed: Sequence[Row], finished: Sequence[Finished], of_sweep: Sequence[str]) -> StudyTable:
    """`of_sweep` has the notes on how the rows' settings were chosen."""
    with_paper = [name for name in view.metrics if any(row.cells[name].paper for row in listed)]
    swept = list(dict.fromkeys(key for row in listed for key in row.swept))
    header = [*map(labels.heading, listed[0].keys), *map(labels.of_key, swept)]
    naming_columns = len(header)
    # Figures of other images, or at another point of an axis, do not compete.
    contests = [(row.keys["data.name"], row.keys.get("data.source"), row.keys.get(view.over)) for row in listed]
    best = set()
    for name in view.metrics:
        means = [row.cells[name].mean for row in listed]
        best |= {(row, len(header)) for row in best_rows(means, contests, METRICS[name].lower_is_better)}
        header.append(METRICS[name].heading)
        if name in with_paper:
            header.append("paper")
    lines: list[Sequence[str]] = []
    for row in listed:
        line = [labels.of_value(value) for value in row.keys.values()]
        line += [labels.of_value(row.swept.get(key, "")) for key in swept]
        for name, cell in row.cells.items():
            line.append(as_mean([cell.mean, cell.deviation], METRICS[name].is_share))
            if name in with_paper:
                line.append(as_mean(cell.paper, is_share=True))
        lines.append([*line, *row.words.values()])

    notes = [
        "Mean ± sample standard deviation over the seeds. Shares are in percent, and of the test split unless named."
    ]
    if with_paper:
        datasets = {row.keys["data.name"] for row in listed}
        notes += [caveat for dataset, caveat in paper.CAVEATS.items() if dataset in datasets]
    notes += [*of_sweep, *_notes(view, finished)]
    return StudyTable(view.title, [*header, *listed[0].words], lines, [], notes, naming_columns, frozenset(best))


def mixed_inputs(finished: Sequence[Finished]) -> list[str]:
    """Warns of runs that had other files under the same settings, as those from several machines may."""
    seen = collections.defaultdict(set)
    for run, folder, _ in finished:
        began = folder.finished()[0]["provenance"]
        config = run.config
        data = (*_keys_under("data", run), ("data.holdout", config.data.holdout))
        model = _keys_under("model", run)
        model += tuple(item for item in run.swept.items() if item[0].startswith("model"))
        draw = config.seed if config.data.drop_minority or config.data.holdout else None
        seen[f"data.source on {config.data.name}", data, draw].add(began["data"]["fingerprint"])
        seen[f"model.weights of {config.model.name}", model, config.data.name].add(began["weights"]["sha256"])
        for key, fingerprint in folder.stored_evaluation()["fingerprints"].items():
            seen[f"{key} on {config.data.name}", data, None].add(fingerprint)
    mixed = dict.fromkeys(what for (what, *_), fingerprints in seen.items() if len(fingerprints) > 1)
    return [f"The runs did not all have the same files as {what}, so their figures do not compare." for what in mixed]


def _keys_under(section: str, run: Run) -> Keys:
    return tuple((key, value) for key, value in run.keys.items() if key.startswith(section))


def _row(view: View, keys: dict[str, Any], members: Sequence[Member]) -> Row:
    runs = [member.finished for member in members]
    cells = {}
    differences: dict[str, None] = {}
    for name in view.metrics:
        values = [METRICS[name].value(member.figures) for member in members]
        differs = dict.fromkeys(what for done in runs for what in paper.differences(done.results, name))
        differences |= differs
        if not values or None in values:  # A mean of fewer seeds than the row lists would mislead.
            cells[name] = Cell()
            continue
        comparable = view.paper and not differs and view.over not in metrics.AXES
        published = paper.value(keys["data.name"], keys["model.name"], name) if comparable else ()
        deviation = statistics.stdev(values) if len(values) > 1 else None
        cells[name] = Cell(statistics.fmean(values), deviation, published)

    words = {}
    if "worst_group" in view.metrics:
        names = (metrics.WORST_GROUP_NAME.value(member.figures) for member in members)
        words[metrics.WORST_GROUP_NAME.heading] = ", ".join(dict.fromkeys(filter(None, names)))
    words["seeds"] = ", ".join(str(done.run.config.seed) for done in runs) or "none"
    if view.over != "epoch":
        words["selection"] = ", ".join(dict.fromkeys(done.results["selection"] for done in runs))
    if view.paper:
        words["not the paper's"] = ", ".join(differences)
    return Row(keys, cells, words)


def _rank(point: Keys) -> list[float]:
    return [float("inf") if value == masked_attention.UNMASKED else int(value) for _, value in point]


def _notes(view: View, finished: Sequence[Finished]) -> list[str]:
    """Returns what went into the runs, and how their analyses were made or why not. Each once."""
    analyses = {METRICS[name].analysis for name in view.metrics}
    if view.over == "distance":
        analyses.add("masked_attention")
    methods = []
    origins = []
    for run, _, results in finished:
        about = flatten(results["analyses"])
        lines = [about[key] for name in sorted(analyses) if (key := f"{name}.method") in about]
        lines += omissions.by_reason(
            {name: why for name, why in results["skipped"].items() if name in analyses}, results
        )
        if "bw" in (results.get("consistency") or {}) and POOLED & set(view.metrics):
            lines.append(
                "Consistency pools random and bw pairs; consistency_random and consistency_bw keep them apart."
            )
        methods += [f"On {run.config.data.name}: {line}" for line in lines]
        origins += results["notes"]
    return [*dict.fromkeys(methods), *sorted(set(origins))]
