"""`vitspur audit` examines a model that was trained elsewhere, and prints one screen about it."""

import argparse
from collections.abc import Mapping

from vitspur.auditing import audit, gates
from vitspur.classifiers.options import ModelOptions
from vitspur.commands import config_flags
from vitspur.commands.terminal import Terminal


def run(
    args: argparse.Namespace, overrides: Mapping[str, str], of_model: Mapping[str, str], terminal: Terminal
) -> None:
    changes, options = {key: config_flags.parse(key, text) for key, text in overrides.items()}, ModelOptions(**of_model)
    done = audit.run(
        args.model,
        args.data,
        args.predictions,
        args.workdir,
        args.quick,
        changes,
        options,
        terminal.progress,
        args.write_training_data,
    )
    from vitspur.commands.results import show_results  # It needs the evaluators, which are slow to import.

    terminal.say(done.results["audit"]["title"], style="bold")
    show_results(done.results, done.report, terminal)
    gates.enforce(done.results, args.fail_on_shortcut, args.min_worst_group)
