"""`vitspur prepare` builds and checks a dataset, and prints its groups."""

from ml_collections import ConfigDict

from vitspur.commands.terminal import Terminal
from vitspur.config import ANALYSIS_OPTIONS, flatten
from vitspur.data import preparation
from vitspur.data.store import Dataset
from vitspur.progress import Progress
from vitspur.report.tables import group_table


def run(config: ConfigDict, terminal: Terminal) -> None:
    dataset = preparation.prepare(config, terminal.progress)
    settings = flatten(config)
    # The evaluators take seconds to import, and have nothing to check in a table for which nothing is asked of them.
    is_plain = config.data.name == "table" and all(settings[key] == value for key, value in ANALYSIS_OPTIONS.items())
    lines = [] if is_plain and not config.train.swap else _probes(config, dataset, terminal.progress)
    terminal.show(group_table(dataset.source))
    terminal.say()
    lines += [f"Read as: {dataset.source.reading or f'the layout of {config.data.name}'}."]
    for line in (*lines, f"Data: {dataset.source.description}.", f"TFDS dataset: {dataset.folder}"):
        terminal.say(line)


def _probes(config: ConfigDict, dataset: Dataset, progress: Progress) -> list[str]:
    from vitspur import probes

    evaluators = probes.read(config, dataset, progress).suite.all
    pairs = getattr(evaluators["consistency"], "pairs", None)
    ood = getattr(evaluators["ood"], "ood", None)
    masks = getattr(evaluators["rollout"], "masks", None)
    counts = {
        "Pairs": pairs and len(pairs.labels),
        "OOD images": ood and len(ood.images.records),
        "Test images with a mask": masks and len(masks.by_id),
    }
    return [f"{name}: {count:,}" for name, count in counts.items() if count]
