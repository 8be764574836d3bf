"""`vitspur audit` and `vitspur repair` take a model that was trained elsewhere, and print one screen about it."""

import argparse
import shlex
from collections.abc import Mapping

from vitspur.audits import gates, running
from vitspur.audits.request import Request
from vitspur.classifiers.options import ModelOptions
from vitspur.commands import config_flags
from vitspur.commands.terminal import Terminal
from vitspur.errors import NotShownError
from vitspur.stats.verdicts import FLAGGED


def run(args: argparse.Namespace, overrides: Mapping[str, str], options: ModelOptions, terminal: Terminal) -> None:
    request = Request(
        data=args.data,
        model=args.model,
        predictions=args.predictions,
        options=options,
        workdir=args.workdir,
        quick=args.quick,
        training_data=args.write_training_data,
        review=args.review,
        output=args.output,
        tune=args.tune,
    )
    changes = {key: config_flags.parse(key, text) for key, text in overrides.items()}
    done = running.run(request, changes, terminal.progress)
    from vitspur.commands.results import show_labels, show_results  # It needs the checks, which are slow to import.

    terminal.say(done.results["audit"]["title"], style="bold")
    if isinstance(done, running.MultiLabelAudit):
        show_labels(done.results, done.report, terminal)
        parts = dict.fromkeys(done.results["labels"]) | {label: part.results for label, part in done.labels.items()}
        gates.enforce(parts, args.fail_on_shortcut, args.min_worst_group)
        return
    show_results(done.results, done.report, terminal)
    if isinstance(done, running.Repair):
        if not done.output:
            raise NotShownError("Nothing is clearly better than your model, so no model is written.")
        terminal.say(f"Output: {done.output}")
    elif done.verdict in FLAGGED and not (request.fits_a_head or request.training_data):
        review = [f"--review={request.review}"] if request.review else []
        terminal.say(
            f"Next: {shlex.join(['vitspur', 'repair', *request.flags(changes), *review, '--output=repaired'])}"
        )
    gates.enforce({"": done.results}, args.fail_on_shortcut, args.min_worst_group)
