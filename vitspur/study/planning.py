"""What a study runs depends on what its sweep has found so far."""

import dataclasses

from vitspur.study import choosing, running, spec
from vitspur.study.choosing import Choice
from vitspur.study.running import StudyFolder
from vitspur.study.spec import Keys, Run, Study


@dataclasses.dataclass(frozen=True)
class Plan:
    trials: list[Run]
    choices: dict[Keys, Choice]  # by row
    runs: list[Run]  # which the tables report. Their number and order do not depend on the choices.


def plan(study: Study, folder: StudyFolder) -> Plan:
    trials = spec.trials(study)
    choices = choosing.choose(study.sweep, trials, folder)
    runs = spec.runs(study, choosing.winners(choices))
    if not trials:  # No earlier release had sweeps, and a winner must be trained as its trials were.
        running.keep_earlier_settings(study, runs, folder)
    return Plan(trials, choices, runs)
