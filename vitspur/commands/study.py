"""`vitspur study` trains many runs, and writes their tables and figures."""

import logging
from collections.abc import Mapping
from pathlib import Path

from vitspur.commands import study_flags
from vitspur.commands.terminal import Terminal
from vitspur.errors import InputError, VitspurError, first_few
from vitspur.results.run_folder import RunFolder
from vitspur.study import outputs, running, spec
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
) -> None:
    study = study_flags.load(config, overrides)
    name = Path(config).stem
    runs = spec.runs(study)
    place = RunFolder(workdir or Path("runs", name))
    if place.config.exists() or place.path.is_file():
        raise InputError(f"--workdir: {place.path} is a file or a single run. A study needs a folder of its own.")
    folder = StudyFolder(place.path)
    index, count = shard
    running.keep_earlier_settings(study, runs, folder)
    ours = runs[index::count]
    used = {value for run in runs for value in (run.config.model.name, run.config.data.name)}
    if unused := sorted(study.scoped.keys() - used):
        log.warning("The study has no run of %s, so their keys have no effect.", first_few(unused))

    if dry_run:
        terminal.show(outputs.states_table({run.name: folder.state(run) for run in ours}))
        terminal.say(f"\n{len(ours):,} of the study's {len(runs):,} runs, in {folder.path / 'runs'}. Nothing was run.")
        return
    if report_only and not (folder.path / "runs").is_dir():
        raise InputError(f"--workdir: {folder.path} has no folder called runs. Name the study's folder.")
    if not report_only:
        running.check_inputs(study, ours, folder, terminal.progress)
        running.complete(ours, folder, terminal.progress)

    written = outputs.write(study, name, runs, folder)
    for table in written.tables:
        terminal.show(table)
    for warning in written.warnings:
        log.warning(warning)
    if written.finding:
        terminal.say(f"\n{written.finding}", style="bold")
    terminal.say(f"\n{written.status}\nReport: {written.page}")
    if failed := [run.name for run in ours if written.states[run.name][0] == State.FAILED]:
        raise VitspurError(
            f"{len(failed):,} of {len(ours):,} runs failed and are not in the tables: {first_few(failed)}. "
            "Run the study again to retry them."
        )
