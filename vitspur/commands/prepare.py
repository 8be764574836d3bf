"""`vitspur prepare`."""

from ml_collections import ConfigDict

from vitspur.commands.terminal import Terminal
from vitspur.run import data, probes


def run(config: ConfigDict, terminal: Terminal) -> None:
    dataset = data.prepare(config, terminal.progress)
    given = probes.read(config, dataset, terminal.progress)
    terminal.show(data.group_table(dataset.source))
    terminal.say()
    if given.pairs:
        terminal.say(f"Pairs: {len(given.pairs.labels):,}")
    if given.ood:
        terminal.say(f"OOD images: {len(given.ood.images.records):,}")
    if given.masks:
        terminal.say(f"Test images with a mask: {len(given.masks.by_id):,}")
    terminal.say(f"Data: {dataset.source.description}.")
    terminal.say(f"TFDS dataset: {dataset.folder}")
