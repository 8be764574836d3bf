"""`vitspur export` writes a finished run's model to a folder."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from vitspur.commands.terminal import Terminal
from vitspur.errors import first_few
from vitspur.models import zoo
from vitspur.runs.export import export


def run(workdir: str, output: Path, formats: Sequence[str], terminal: Terminal, trained_head: bool = False) -> None:
    names = (name.strip().lower() for listed in formats for name in listed.split(","))
    # The safetensors are always written.
    done = export(workdir, output, [name for name in dict.fromkeys(names) if name != "safetensors"], trained_head)
    model = done.description
    origin = done.description["run"]
    terminal.say(
        f"Exported {model['model']} at step {origin['step']:,} ({origin['selection']}) to {output}: "
        f"{model['image_size']} px, classes {first_few(model['class_names'])}."
    )
    if refitted := origin.get("refit"):
        terminal.say(f"It has the refitted head, {refitted['name']}. {refitted['method']}")
        terminal.say(f"{done.gains_and_costs} --trained-head exports the trained one.")
    if origin["precision"] != "float32":
        terminal.say(
            f"The run computed in {origin['precision']} and an export computes in float32, so a prediction "
            "that was nearly a tie can differ."
        )
    for path, notes in done.notes.items():
        terminal.say(" ".join([f"Also {path}.", *notes]))
    folder = f"./{output}" if str(output) in zoo.MODELS else str(output)
    terminal.say(f"To use it: vitspur predict --model={shlex.quote(folder)} IMAGE_OR_FOLDER")
