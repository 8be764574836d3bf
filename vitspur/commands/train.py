"""`vitspur train`."""

import logging
import shlex
from pathlib import Path

from ml_collections import ConfigDict

from vitspur.commands.terminal import Terminal
from vitspur.report.tables import accuracy_tables
from vitspur.run.data import group_table
from vitspur.run.experiment import Experiment

log = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | Path, terminal: Terminal) -> None:
    experiment = Experiment(config, workdir, terminal.progress)
    terminal.show(group_table(experiment.dataset.source))
    terminal.say()
    folder = experiment.folder
    log.info("To watch the curves: tensorboard --logdir=%s", shlex.quote(str(folder.tensorboard)))

    results = experiment.run()

    for table in accuracy_tables(results):
        terminal.show(table)
    terminal.say()
    for note in results["notes"]:
        terminal.say(note)
    for warning in results["warnings"]:
        log.warning(warning)
    if results["finding"]:
        terminal.say()
        terminal.say(results["finding"], style="bold")
    terminal.say()
    terminal.say(f"Report: {folder.report}")
