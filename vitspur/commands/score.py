"""`vitspur score` prints accuracy by group, for predictions that any tool has made."""

import json
from pathlib import Path

import numpy as np

from vitspur.analysis.groups import Groups, summarise
from vitspur.commands.terminal import Terminal
from vitspur.data.formats import prediction_table
from vitspur.report.tables import accuracy_table


def run(path: Path, columns: tuple[str, str, str], split: str | None, as_json: bool, terminal: Terminal) -> None:
    table = prediction_table.read(path, *columns, split)
    unknown_training = np.zeros((len(table.classes), len(table.attribute_values)), int)
    groups = Groups(table.classes, table.attribute_values, unknown_training)
    result = summarise(groups.confusion(table.labels, table.attributes, table.predicted), groups)
    if as_json:
        terminal.say(json.dumps(result, indent=2))
    else:
        terminal.show(accuracy_table(f"Accuracy of {path}", result))
