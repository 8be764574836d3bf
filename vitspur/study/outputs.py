"""A study leaves tables, figures and a page beside its runs."""

import collections
import contextlib
import dataclasses
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from vitspur import buckets, files
from vitspur.buckets import Location
from vitspur.display import figures
from vitspur.display.sections import Section
from vitspur.display.tables import Table
from vitspur.errors import first_few
from vitspur.report import page
from vitspur.results.run_folder import RunFolder
from vitspur.results.written import WrittenFiles
from vitspur.runs import provenance
from vitspur.study import choosing, comparison, labels, plots, repair, summary, table_files
from vitspur.study.metrics import METRICS
from vitspur.study.planning import Plan
from vitspur.study.plots import Panel, Point
from vitspur.study.running import State, StudyFolder
from vitspur.study.spec import Run, Study, View
from vitspur.study.summary import Finished, Row
from vitspur.study.tables import StudyTable

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Written:
    tables: list[Table]
    status: str
    warnings: list[str]
    states: dict[str, tuple[State, str]]
    page: Location
    finding: str = ""


def write(study: Study, name: str, plan: Plan, folder: StudyFolder) -> Written:
    """Writes the study's outputs from the runs that are finished now, whoever ran them."""
    runs = plan.runs
    choices = list(plan.choices.values())
    of_sweep = choosing.notes(study.sweep, choices) if study.sweep and choices else []
    with _one_at_a_time(folder.path):
        states = {run.name: folder.state(run) for run in (*plan.trials, *runs)}
        finished = [_finished(run, folder.run(run)) for run in runs if states[run.name][0] == State.FINISHED]
        status = f"{len(finished):,} of {len(runs):,} runs are finished."
        if waiting := sum(run.waits for run in runs):
            status += f" {waiting:,} wait for the sweep's trials."
        warnings = [f"{run} failed: {cause}" for run, (state, cause) in states.items() if state == State.FAILED]
        warnings += summary.mixed_inputs(finished)
        warnings += _warnings_of_the_runs(finished)

        written = WrittenFiles(folder.path, f".{name}.written.json")
        written.save_changed(written.names)
        made: dict[str, tuple[StudyTable, list[dict[str, Any]]]] = {}
        pngs = {}
        for view in study.tables:
            rows = summary.rows(view, runs, finished)
            made[view.name] = summary.table(view, rows, finished, of_sweep), [row.record() for row in rows]
            if panels := _panels(view, rows):
                figure = plots.plot(panels, labels.of_key(view.over))
                pngs[view.name] = figures.save(figure, folder.path / "figures", view.name)
            else:
                figures.remove(folder.path / "figures", view.name)
        finding = ""
        if study.methods and (ranking := repair.rank(study, finished)):
            made[f"{name}_methods"] = (
                dataclasses.replace(ranking.table, notes=[*ranking.table.notes, *of_sweep]),
                ranking.records,
            )
            best = folder.path / f"{name}_best.py"
            figure = plots.plot(ranking.panels, "")
            pngs[f"{name}_methods"] = figures.save(figure, folder.path / "figures", f"{name}_methods")
            files.write_atomically(best, ranking.best_config)
            finding = f"{ranking.finding} Its config is {best.name}."
        if compared := comparison.compare(study.baseline or runs[0].config.model.name, finished):
            made[f"{name}_differences"] = compared
        else:
            table_files.remove(folder.path / "tables", f"{name}_differences")
        if study.sweep and choices:
            made[f"{name}_sweep"] = choosing.table(study.sweep, choices)
        else:
            table_files.remove(folder.path / "tables", f"{name}_sweep")

        # A table is copied out of here by itself, so it must say that it is incomplete.
        caveats = summary.mixed_inputs(finished)
        if len(finished) < len(runs):
            caveats.insert(0, status)
        for stem, (table, records) in made.items():
            table = dataclasses.replace(table, notes=[*caveats, *table.notes])
            table_files.write(table, records, folder.path / "tables", stem)

        parts = [Section(table.title, pictures=[stem], tables=[table]) for stem, (table, _) in made.items()]
        parts.append(Section("Runs", tables=[states_table(states)]))
        html = folder.path / f"{name}.html"
        files.write_atomically(
            html, page.Page(study.title, list(filter(None, [finding, status])), warnings, parts, pngs).html()
        )
        content = {
            "format_version": FORMAT_VERSION,
            "runs": {run: state for run, (state, _) in states.items()},
            "warnings": warnings,
            "tables": {stem: records for stem, (_, records) in made.items()},
        }
        files.write_json(folder.path / f"{name}.json", content)
        written.note(_files_of(name, made, folder.path))
        written.store()
    return Written([table for table, _ in made.values()], status, warnings, states, html, finding)


def _warnings_of_the_runs(finished: Sequence[Finished]) -> list[str]:
    """Gives once a warning that all the runs have, and any other after the names of its runs."""
    runs_by_warning = collections.defaultdict(list)
    for run, _, results in finished:
        for warning in results["warnings"]:
            runs_by_warning[warning].append(run.name)
    return [
        warning if len(names) == len(finished) else f"{first_few(names)}: {warning}"
        for warning, names in runs_by_warning.items()
    ]


def _files_of(name: str, tables: Container[str], folder: Location) -> list[str]:
    below = [
        f"{kind}/{path.name}"
        for kind in ("tables", "figures")
        if (folder / kind).exists()
        for path in (folder / kind).iterdir()
        if path.stem in tables
    ]
    return [f"{name}.html", f"{name}_best.py", *below]


def _finished(run: Run, folder: RunFolder) -> Finished:
    stored, results = folder.finished()
    return Finished(run, folder, results | provenance.labels(run.config, stored["provenance"]))


def states_table(states: Mapping[str, tuple[State, str]]) -> Table:
    rows: list[Sequence[str]] = [[run, ": ".join(filter(None, state))] for run, state in states.items()]
    return Table("Runs", ["run", "state"], rows, [])


def _one_at_a_time(folder: Location) -> contextlib.AbstractContextManager[object]:
    """Locks a local folder, as shards may end together. In a bucket, each file is simply the last writer's."""
    if buckets.is_remote(folder):
        return contextlib.nullcontext()
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(Path(folder, ".tables.lock"))


def _panels(view: View, rows: Sequence[Row]) -> list[Panel]:
    series = labels.of_rows([{**row.keys, view.over: ""} for row in rows])
    panels: dict[str, Panel] = {}
    for name in view.metrics:
        metric = METRICS[name]
        for row, label in zip(rows, series, strict=True):
            cell = row.cells[name]
            if cell.mean is None:
                continue
            words = [label] if not metric.panel or len(set(series)) > 1 else []
            if metric.panel:
                words.append(metric.heading.removesuffix(f" {metric.panel}"))
            title = metric.panel or metric.heading
            panel = panels.setdefault(title, Panel(title, metric.is_share, {}))
            point = Point(row.keys.get(view.over), cell.mean, cell.deviation or 0, next(iter(cell.paper), None))
            panel.series.setdefault(", ".join(filter(None, words)) or metric.heading, []).append(point)
    return list(panels.values())
