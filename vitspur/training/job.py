"""A job is what the training loop is given, and `Trained` what it returns."""

import dataclasses

from ml_collections import ConfigDict

from vitspur.checks.context import Context
from vitspur.classifiers.network import FlaxClassifier
from vitspur.data.store import Dataset
from vitspur.progress import Progress
from vitspur.results.history import History
from vitspur.results.run_folder import RunFolder
from vitspur.training.own_functions import OwnFunctions
from vitspur.training.stopping import StopRequest


@dataclasses.dataclass(frozen=True)
class Job:
    config: ConfigDict
    folder: RunFolder
    context: Context
    stop: StopRequest
    functions: OwnFunctions = dataclasses.field(default_factory=OwnFunctions)

    @property
    def dataset(self) -> Dataset:
        return self.context.dataset

    @property
    def progress(self) -> Progress:
        return self.context.progress


@dataclasses.dataclass(frozen=True)
class Trained:
    classifier: FlaxClassifier
    step: int  # of its weights
    resumed_from: int | None
    history: History
    kept_splits: tuple[str, ...] = ()  # whose stored predictions and results stand
