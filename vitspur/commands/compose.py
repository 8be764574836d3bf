"""`vitspur compose` makes a Waterbirds set, its pairs and its OOD scenes."""

import logging
import shlex
from pathlib import Path

import vitspur
from vitspur import files
from vitspur.commands.terminal import Terminal
from vitspur.config import RANGES
from vitspur.data.compose import ingredients, plan, writing
from vitspur.data.datasets import waterbirds
from vitspur.display.tables import group_table
from vitspur.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "compose.json"


def run(
    cub: Path,
    masks: Path,
    places: Path,
    output: Path,
    terminal: Terminal,
    *,
    correlation: float,
    seed: int,
    ood_share: float,
    correct_labels: bool,
) -> None:
    for flag, value, high in (
        ("correlation", correlation, 1),
        ("ood-share", ood_share, 1),
        ("seed", seed, RANGES["seed"][1]),
    ):
        if not 0 <= value <= high:
            raise InputError(f"--{flag} is {value}, but must be from 0 to {high:,}.")
    files.check_empty(output)  # Before the scenes are read, which takes a while.
    birds = ingredients.birds(cub, masks)
    scenes, notes = ingredients.scenes(places)
    chosen = plan.make(
        birds, scenes, correlation=correlation, seed=seed, ood_share=ood_share, correct_labels=correct_labels
    )
    notes += chosen.notes
    wrong = sum(
        composite.label != waterbirds.label_of(composite.bird.name, correct_labels=True)
        for composite in chosen.composites
    )
    if wrong:
        notes.append(f"As in Waterbirds, {wrong:,} land birds are labelled waterbird. --correct-labels mends that.")

    with files.filling(output, last=RECORD) as draft:
        notes += writing.write(chosen, writing.Layout(draft, correlation), terminal.progress)
        settings = {"correlation": correlation, "seed": seed, "ood_share": ood_share, "correct_labels": correct_labels}
        record = {"format_version": FORMAT_VERSION, "vitspur": vitspur.__version__, **settings, "notes": notes}
        files.write_json(draft / RECORD, record | {"ood": [scene.name for place in chosen.ood for scene in place]})

    layout = writing.Layout(output, correlation)
    terminal.show(group_table(waterbirds.read(str(layout.dataset))))
    terminal.say()
    for note in notes:
        log.warning(note)
    terminal.say(f"Pairs: {len(birds):,} in {layout.pairs}. They may reuse the scenes of their own split.")
    terminal.say(f"OOD scenes: {sum(map(len, chosen.ood)):,} in {layout.ood}. No composite uses them.")
    terminal.say(f"Masks: {layout.masks}")
    terminal.say(f"Contact sheet: {layout.contact_sheet}")
    terminal.say(f"To train on it: --config.data.source={shlex.quote(str(layout.dataset))}")
