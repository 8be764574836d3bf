"""`vitspur audit` examines a model that was trained elsewhere, and prints one screen about it."""

import argparse
from collections.abc import Mapping

from vitspur.audits import gates, running
from vitspur.audits.request import Request
from vitspur.classifiers.options import ModelOptions
from vitspur.commands import config_flags
from vitspur.commands.terminal import Terminal


def run(args: argparse.Namespace, overrides: Mapping[str, str], options: ModelOptions, terminal: Terminal) -> None:
    request = Request(
        data=args.data,
        model=args.model,
        predictions=args.predictions,
        options=options,
        workdir=args.workdir,
        quick=args.quick,
        training_data=args.write_training_data,
    )
    changes = {key: config_flags.parse(key, text) for key, text in overrides.items()}
    done = running.run(request, changes, terminal.progress)
    from vitspur.commands.results import show_results  # It needs the checks, which are slow to import.

    terminal.say(done.results["audit"]["title"], style="bold")
    show_results(done.results, done.report, terminal)
    gates.enforce(done.results, args.fail_on_shortcut, args.min_worst_group)
