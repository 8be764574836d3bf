"""`vitspur score` prints accuracy by group and the verdict, for predictions that any tool has made."""

import json
import logging
from pathlib import Path

import numpy as np

from vitspur.checks.groups import assessment
from vitspur.commands import verdict
from vitspur.commands.terminal import Terminal
from vitspur.data.formats import prediction_table
from vitspur.display.tables import accuracy_table
from vitspur.stats.groups import Groups, by_group
from vitspur.stats.performance import OperatingPoint, performance
from vitspur.stats.scored import Scored, numbered_units

log = logging.getLogger(__name__)


def run(
    path: Path,
    columns: tuple[str, str, str],
    split: str | None,
    as_json: bool,
    terminal: Terminal,
    unit_column: str = "",
    positive_class: str = "",
    threshold: float = 0.0,
) -> None:
    table = prediction_table.read(path, *columns, split, unit_column)
    point = OperatingPoint(positive_class, threshold)
    scored = Scored(table.classes, table.labels, table.predicted, table.logits, numbered_units(table.units))
    unknown_training = np.zeros((len(table.classes), len(table.attribute_values)), int)
    groups = Groups(table.classes, table.attribute_values, unknown_training)
    result = {**by_group(scored, table.attributes, groups), **performance(scored, point)}
    split = split or "test"
    assessed = assessment.assess({split: assessment.Answers(scored, table.columns)}, result, point)
    for warning in [*table.warnings, *assessment.warnings(assessed)]:
        log.warning(warning)
    if as_json:
        terminal.say(
            json.dumps(result | {key: assessed[key] for key in ("verdict", "finding", "attributes")}, indent=2)
        )
        return
    terminal.show(accuracy_table(f"Accuracy of {path}", result, verdict.ROWS))
    verdict.show_figures(assessed | {"splits": {split: result}}, terminal)
    verdict.show_verdict(assessed, terminal)
