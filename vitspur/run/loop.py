"""Training a run's model in the way that its config asks for."""

import contextlib
import functools

from ml_collections import ConfigDict

from vitspur.data import sampling
from vitspur.data.store import Dataset
from vitspur.progress import Progress
from vitspur.run import jtt
from vitspur.run.fine_tuning import FineTuning
from vitspur.run.folder import RunFolder
from vitspur.run.frozen import HeadTraining
from vitspur.run.stepping import Examine, Outcome
from vitspur.run.stopping import NOT_SAVED, StopRequest
from vitspur.weights.pretrained import Pretrained


def train_and_evaluate(
    config: ConfigDict,
    folder: RunFolder,
    dataset: Dataset,
    model: Pretrained,
    progress: Progress,
    examine: Examine = lambda evaluator, params: None,
) -> Outcome:
    """`examine` gets the weights that were scored, while they are still on the devices."""
    records = dataset.records("train")
    if config.train.sampler == "jtt":
        first_stage = functools.partial(train_and_evaluate, dataset=dataset, model=model, progress=progress)
        drawn = jtt.sampling(config, folder, records, first_stage)
    else:
        drawn = sampling.named(config.train.sampler, records, config.seed)
    kind, stop = (HeadTraining, StopRequest(NOT_SAVED)) if config.train.frozen else (FineTuning, StopRequest())
    loop = kind(config, folder, dataset, model, progress, drawn, stop)
    with stop.listening(), contextlib.closing(loop):
        return loop.run(examine)
