"""All that a run's checks and repairs will need is read before any training."""

from typing import NamedTuple

from ml_collections import ConfigDict

from vitspur import pipeline
from vitspur.checks.context import Context, make_annotators
from vitspur.classifiers import network
from vitspur.classifiers.base import Lacks
from vitspur.data.store import Dataset
from vitspur.errors import without_folders
from vitspur.models import zoo
from vitspur.progress import Progress
from vitspur.repairs import planning
from vitspur.repairs.planning import RepairPlan


class RunInputs(NamedTuple):
    context: Context
    repairs: RepairPlan

    @property
    def fingerprints(self) -> dict[str, str]:
        """Returns those of the files that the config names, by key."""
        table = self.repairs.relabelling
        return self.context.fingerprints | ({"refit.groups": table.fingerprint} if table else {})


def read(config: ConfigDict, dataset: Dataset, model: zoo.Network, progress: Progress) -> RunInputs:
    repairs = planning.plan(config, dataset)
    # The repair makes its interventions anyway, so the report may as well have them.
    context = pipeline.new_context(dataset, config, lacks(config, model), progress, repairs.interventions)
    context = pipeline.prepare(context)
    if repairs.interventions or config.train.swap:
        context.read(make_annotators)
    return RunInputs(context, repairs)


def lacks(config: ConfigDict, model: zoo.Network) -> Lacks:
    return network.lacks(model, without_folders(config.model.name))
