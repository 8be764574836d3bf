"""`vitspur train` runs an experiment and prints its results."""

import logging
import shlex
from pathlib import Path

from ml_collections import ConfigDict

from vitspur.commands.results import show_results
from vitspur.commands.terminal import Terminal
from vitspur.commands.verdict import ROWS
from vitspur.data.records import Source
from vitspur.display.tables import group_table
from vitspur.runs.experiment import Experiment

log = logging.getLogger(__name__)


def run(config: ConfigDict, workdir: str | Path, terminal: Terminal, source: Source | None = None) -> None:
    experiment = Experiment(config, workdir, terminal.progress, source=source)
    terminal.show(group_table(experiment.dataset.source, ROWS))
    terminal.say()
    if reading := experiment.dataset.source.reading:
        log.info("Read as: %s.", reading)
    folder = experiment.folder
    log.info("To watch the curves: tensorboard --logdir=%s", shlex.quote(str(folder.tensorboard)))

    show_results(experiment.run(), folder.report, terminal)
