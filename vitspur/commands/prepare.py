"""`vitspur prepare`."""

from ml_collections import ConfigDict

from vitspur.commands.terminal import Terminal
from vitspur.run import data


def run(config: ConfigDict, terminal: Terminal) -> None:
    dataset = data.prepare(config, terminal.progress)
    terminal.show(data.group_table(dataset.source))
    terminal.say()
    if dataset.source.ood:
        terminal.say(f"OOD images: {len(dataset.source.ood):,}")
    terminal.say(f"Data: {dataset.source.description}.")
    terminal.say(f"TFDS dataset: {dataset.folder}")
