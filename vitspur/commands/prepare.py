"""`vitspur prepare` builds and checks a dataset, and prints its groups."""

from ml_collections import ConfigDict

from vitspur import probes
from vitspur.commands.terminal import Terminal
from vitspur.data import preparation
from vitspur.report.tables import group_table


def run(config: ConfigDict, terminal: Terminal) -> None:
    dataset = preparation.prepare(config, terminal.progress)
    given = probes.read(config, dataset, terminal.progress)
    terminal.show(group_table(dataset.source))
    terminal.say()
    if given.pairs:
        terminal.say(f"Pairs: {len(given.pairs.labels):,}")
    if given.ood:
        terminal.say(f"OOD images: {len(given.ood.images.records):,}")
    if given.masks:
        terminal.say(f"Test images with a mask: {len(given.masks.by_id):,}")
    terminal.say(f"Data: {dataset.source.description}.")
    terminal.say(f"TFDS dataset: {dataset.folder}")
