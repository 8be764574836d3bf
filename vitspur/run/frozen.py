"""`train.frozen`: the head alone, trained on cached features. It takes seconds, so it starts afresh every time."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from vitspur import files
from vitspur.analysis.heads import Head, Standardiser
from vitspur.data.store import Dataset
from vitspur.errors import DivergedError
from vitspur.models.linear import LinearHead
from vitspur.run import evaluation, recipe
from vitspur.run.features import Features
from vitspur.run.stepping import Examine, Loop, Outcome
from vitspur.training import devices, hosts, sharding, steps
from vitspur.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _HeadScorer:
    dataset: Dataset
    features: Features

    def head(self, state: steps.TrainState) -> Head:
        return self.standardise.folded(Head(**jax.device_get(state.params["head"])))

    def __post_init__(self) -> None:
        self.standardise = Standardiser.of(self.features.of_split("train").features)

    def __call__(self, state: steps.TrainState, split: str) -> evaluation.Evaluation:
        logits = self.head(state).logits(self.features.of_split(split).features)
        return evaluation.of_logits(self.dataset, split, int(state.step), logits)


class HeadTraining(Loop):
    scorer: _HeadScorer

    def run(self, examine: Examine) -> Outcome:
        log.info(
            f"Running on {devices.describe()} in {np.dtype(self.model.network.dtype)}. "
            "The backbone is frozen: its features are computed once, without crops or dropout."
        )
        params = sharding.replicate(self.model.params, self.layout.mesh)
        self.scorer = _HeadScorer(self.dataset, Features(self.evaluator, params))
        # Every host trains the same head, by itself.
        mesh, network = Mesh(jax.local_devices()[:1], ("data",)), LinearHead(self.model.network.num_classes)
        self.train_step = steps.make_train_step(network, lambda features: features, self.sgd, mesh, loss=self.loss)
        start = steps.initial_state({"head": self.model.params["head"]}, self.sgd, self.loss)
        self.state = sharding.replicate(start, mesh)
        try:
            self.train()
        except DivergedError as error:
            raise DivergedError(f"{error} {recipe.AGAINST_DIVERGENCE}") from None

        outcome = self._outcome(self._chosen)
        params = params | {"head": sharding.replicate(self.scorer.head(self._chosen)._asdict(), self.layout.mesh)}
        # With the backbone, so that the run opens without the pretrained weights, as a fine-tuned one does.
        hosts.on_leader(files.remove_folder)(self.folder.checkpoints)
        with contextlib.closing(Checkpoints(self.folder.checkpoints, self.folder.check_claim)) as checkpoints:
            checkpoints.save(outcome.step, steps.TrainState(self._chosen.step, params, ()), self.history, pinned=None)
            examine(self.evaluator, params)
            checkpoints.wait()
        return outcome

    def _save(self) -> None:
        if self._best_step() in (None, self.step):
            self._chosen: steps.TrainState = jax.tree.map(lambda array: array.copy(), self.state)

    @contextlib.contextmanager
    def _batches(self) -> Iterator[Iterator[sharding.Batch]]:
        sample, size = self.scorer.features.of_split("train"), self.config.train.batch_size
        columns = {"image": self.scorer.standardise(sample.features), "label": sample.labels}
        columns |= {"attribute": sample.attributes, "mask": np.ones(len(sample), bool)}
        drawn = self.sampling.batches(size, self.config.seed)
        yield ({name: column[rows][None] for name, column in columns.items()} for rows in drawn)
