"""The steps of an experiment hand these two records to each other."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from vitspur.data.store import Dataset
from vitspur.predictors.network import FlaxPredictor
from vitspur.probes import Probes
from vitspur.progress import Progress
from vitspur.report.history import History
from vitspur.training.stopping import StopRequest
from vitspur.workdir.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class Job:
    config: ConfigDict
    folder: RunFolder
    dataset: Dataset
    probes: Probes
    began: dict[str, Any]  # the provenance with which the run began
    progress: Progress
    stop: StopRequest


@dataclasses.dataclass(frozen=True)
class Trained:
    predictor: FlaxPredictor
    step: int  # of its weights
    resumed_from: int | None
    history: History
    kept: tuple[str, ...] = ()  # the splits whose stored predictions and results stand
