"""`vitspur study` trains many runs, and writes their tables and figures."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from vitspur.commands import study_flags
from vitspur.commands.terminal import Terminal
from vitspur.errors import InputError, VitspurError, first_few
from vitspur.results.run_folder import RunFolder
from vitspur.study import labels, outputs, planning, running, spec
from vitspur.study.running import State, StudyFolder

log = logging.getLogger(__name__)


def run(
    config: str,
    overrides: Mapping[str, str],
    workdir: str | None,
    terminal: Terminal,
    *,
    shard: tuple[int, int],
    dry_run: bool,
    report_only: bool,
    trials_only: bool,
) -> None:
    study = study_flags.load(config, overrides)
    name = Path(config).stem
    place = RunFolder(workdir or Path("runs", name))
    if place.config.exists() or place.path.is_file():
        raise InputError(f"--workdir: {place.path} is a file or a single run. A study needs a folder of its own.")
    folder = StudyFolder(place.path)
    plan = planning.plan(study, folder)
    _check_scopes(study, plan.runs)
    if trials_only and not plan.trials:
        raise InputError("--trials-only is for a study with a sweep, such as --config.sweep.train.learning_rate=A,B,C.")
    index, count = shard
    share = slice(index, None, count)
    ours = [*plan.trials[share], *plan.runs[share]]

    if dry_run:
        terminal.show(outputs.states_table({run.name: folder.state(run) for run in ours}))
        total = len(plan.trials) + len(plan.runs)
        terminal.say(f"\n{len(ours):,} of the study's {total:,} runs, in {folder.path / 'runs'}. Nothing was run.")
        return
    if report_only and not (folder.path / "runs").is_dir():
        raise InputError(f"--workdir: {folder.path} has no folder called runs. Name the study's folder.")
    if not report_only:
        running.check_inputs(study, ours, folder, terminal.progress)
        if plan.trials:
            running.complete(plan.trials[share], folder, terminal.progress)
            plan = planning.plan(study, folder)
            ours = [*plan.trials[share], *plan.runs[share]]
        if not trials_only:
            running.complete([run for run in plan.runs[share] if not run.waits], folder, terminal.progress)

    written = outputs.write(study, name, plan, folder)
    for table in written.tables:
        terminal.show(table)
    for warning in written.warnings:
        log.warning(warning)
    if written.finding:
        terminal.say(f"\n{written.finding}", style="bold")
    terminal.say(f"\n{written.status}\nReport: {written.page}")
    names = labels.of_rows([choice.keys for choice in plan.choices.values()]) if plan.choices else []
    if lost := [name for name, choice in zip(names, plan.choices.values(), strict=True) if choice.all_diverged]:
        raise VitspurError(f"Every trial diverged for {labels.listed(lost)}. Give the sweep lower rates.")
    if count > 1 and not report_only and any(run.waits for run in ours):
        terminal.say("Once the other shards have ended their trials, run each shard again.")
    if failed := [run.name for run in ours if written.states[run.name][0] == State.FAILED]:
        raise VitspurError(
            f"{len(failed):,} of {len(ours):,} runs failed and are not in the tables: {first_few(failed)}. "
            "Run the study again to retry them."
        )


def _check_scopes(study: spec.Study, runs: Sequence[spec.Run]) -> None:
    used = {scope for run in runs for scope in spec.scopes(run.keys)}
    if unused := sorted({*study.scoped, *(study.sweep.scoped if study.sweep else ())} - used):
        log.warning("The study has no run of %s, so their keys have no effect.", first_few(unused))
