"""`vitspur audit` examines a model that was trained elsewhere, and prints one screen about it."""

import argparse
from collections.abc import Mapping
from typing import Any

from vitspur.auditing import audit
from vitspur.classifiers.options import ModelOptions
from vitspur.commands import config_flags
from vitspur.commands.terminal import Terminal
from vitspur.errors import NotMetError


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
    if unmet := _unmet(done.results, args.fail_on_shortcut, args.min_worst_group):
        raise NotMetError(" ".join(unmet))


def _unmet(results: Mapping[str, Any], fail_on_shortcut: bool, least: float | None) -> list[str]:
    unmet = ["--fail-on-shortcut: the verdict is shortcut."] * (fail_on_shortcut and results["verdict"] == "shortcut")
    every = [one["splits"]["test"] for one in (results, *results["attributes"].values())]
    worst = min(every, key=lambda result: result["worst_group"])
    if least is not None and worst["worst_group"] < least:
        unmet.append(f"--min-worst-group={least:g}: {worst['worst_group_name']} is at {worst['worst_group']:.1%}.")
    return unmet
