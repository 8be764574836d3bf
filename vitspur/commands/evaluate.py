"""`vitspur eval` evaluates a finished run again."""

from collections.abc import Mapping

from vitspur.commands import config_flags
from vitspur.commands.results import show_results
from vitspur.commands.terminal import Terminal
from vitspur.results.run_folder import RunFolder
from vitspur.runs.experiment import reevaluate


def run(workdir: str, overrides: Mapping[str, str], terminal: Terminal) -> None:
    changes = {key: config_flags.parse(key, text) for key, text in overrides.items()}
    show_results(reevaluate(workdir, changes, terminal.progress), RunFolder(workdir).report, terminal)
