"""`vitspur prepare` builds and checks a dataset, and prints its groups."""

from ml_collections import ConfigDict

from vitspur.commands.terminal import Terminal
from vitspur.config import ANALYSIS_OPTIONS, flatten
from vitspur.data import preparation
from vitspur.data.store import Dataset
from vitspur.display.tables import group_table
from vitspur.progress import Progress


def run(config: ConfigDict, terminal: Terminal) -> None:
    dataset = preparation.prepare(config, terminal.progress)
    settings = flatten(config)
    # The checks take seconds to import, and have nothing to read for a table of which nothing is asked.
    is_plain = config.data.name == "table" and all(settings[key] == value for key, value in ANALYSIS_OPTIONS.items())
    lines = [] if is_plain and not config.train.swap else _inputs_of_the_checks(config, dataset, terminal.progress)
    terminal.show(group_table(dataset.source))
    terminal.say()
    lines += [f"Read as: {dataset.source.reading or f'the layout of {config.data.name}'}."]
    for line in (*lines, f"Data: {dataset.source.description}.", f"TFDS dataset: {dataset.folder}"):
        terminal.say(line)


def _inputs_of_the_checks(config: ConfigDict, dataset: Dataset, progress: Progress) -> list[str]:
    from vitspur.checks.listing import CHECKS
    from vitspur.runs import inputs
    from vitspur.weights import naming

    context = inputs.read(config, dataset, naming.spec(config.model.name).network, progress).context
    return [line for check in CHECKS for line in check.describe_inputs(context)]
