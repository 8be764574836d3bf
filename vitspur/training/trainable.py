"""The loop trains one of two things: the whole network on images, or a head alone on cached features."""

import contextlib
import logging
from collections.abc import Iterator

import jax
import numpy as np
from ml_collections import ConfigDict

from vitspur import files
from vitspur.classifiers.network import FlaxClassifier
from vitspur.data.sampling import Sampling
from vitspur.devices import compiling, hardware, hosts, sharding
from vitspur.models.linear import LinearHead
from vitspur.results.history import History
from vitspur.stats.heads import Head, Standardiser
from vitspur.training import memory, recipe
from vitspur.training.checkpoints import Checkpoints, InMemory
from vitspur.training.feeding import Feed
from vitspur.training.job import Job
from vitspur.training.steps import TrainState

log = logging.getLogger(__name__)


class WholeNetwork:
    def __init__(self, job: Job, pretrained: FlaxClassifier) -> None:
        self._feed = Feed(job)
        self._pretrained = pretrained
        model = pretrained.model
        self.network = model.network
        self.normalise = model.normalisation
        self.params = model.params
        self.layout = self._batch_layout(job.config)
        self.sharded = job.config.train.shard_weights
        self.checkpoints = Checkpoints(job.folder.checkpoints, job.folder.check_claim)
        passes = "one pass" if self.layout.passes == 1 else f"{self.layout.passes} passes"
        log.info(
            f"Running on {hardware.describe()} in {np.dtype(model.network.dtype)}. "
            f"Each step takes {passes} of {self.layout.micro_batch} images per device; the first also compiles."
        )

    def _batch_layout(self, config: ConfigDict) -> sharding.BatchLayout:
        """Returns passes of `train.micro_batch_size`, or if that is 0, ones that fit beside the feed's images."""
        mesh = sharding.data_mesh()
        largest = config.train.micro_batch_size
        if not largest:
            frozen = recipe.frozen(config, self.network)
            size = config.data.image_size
            estimate = memory.estimate_memory(self.network, size, mesh, config.train.optimizer, frozen)
            limit = hardware.memory_limit()
            largest = estimate.largest_micro_batch(limit and limit - self._feed.device_bytes)
        return sharding.BatchLayout(mesh, config.train.batch_size, min(hosts.gather(largest)))

    @contextlib.contextmanager
    def batches(self, sampling: Sampling, first_step: int) -> Iterator[Iterator[sharding.Batch]]:
        if self.layout.passes == 1:  # Several passes already share their scratch memory.
            compiling.keep_cpu_scratch_memory()
        with self._feed.batches(sampling, self.layout, first_step) as batches:
            yield batches

    def classifier(self, state: TrainState, final: bool) -> FlaxClassifier:
        return self._pretrained.with_params(sharding.whole(state.params), final)

    def finish(self, chosen: FlaxClassifier, step: int, history: History) -> None:
        self.checkpoints.wait()


class HeadAlone:
    """With `train.frozen`, training takes seconds, so it starts afresh every time and saves once."""

    def __init__(self, job: Job, pretrained: FlaxClassifier) -> None:
        self._config = job.config
        self._folder = job.folder
        model = pretrained.model
        size = job.config.train.batch_size
        self.network = LinearHead(model.network.num_classes)
        self.params = {"head": model.params["head"]}
        self.layout = sharding.BatchLayout(sharding.data_mesh(), size, size)
        self.sharded = False
        self.checkpoints = InMemory()
        log.info(
            f"Running on {hardware.describe()} in {np.dtype(model.network.dtype)}. "
            "The backbone is frozen: its features are computed once, without crops or dropout."
        )
        self._backbone = pretrained.with_params(sharding.replicate(model.params, self.layout.mesh))
        self._sample = self._backbone.labelled_features(job.dataset.images("train"))
        self._standardise = Standardiser.of(self._sample.features)

    def normalise(self, features: jax.Array) -> jax.Array:
        return features

    @contextlib.contextmanager
    def batches(self, sampling: Sampling, first_step: int) -> Iterator[Iterator[sharding.Batch]]:
        sample = self._sample
        size = self._config.train.batch_size
        columns = {"image": self._standardise(sample.features), "label": sample.labels, "attribute": sample.attributes}
        own = self.layout.own_rows(size)
        drawn = sampling.batches(size, self._config.seed)
        yield (self.layout.put_train({name: column[rows[own]] for name, column in columns.items()}) for rows in drawn)

    def classifier(self, state: TrainState, final: bool) -> FlaxClassifier:
        head = self._standardise.folded(Head(**sharding.to_host(state.params["head"])))
        return self._backbone.with_head(sharding.replicate(head._asdict(), self.layout.mesh))

    def finish(self, chosen: FlaxClassifier, step: int, history: History) -> None:
        """Saves the backbone too, so that the run opens without the pretrained weights, as a fine-tuned one does."""
        hosts.on_leader(files.remove_folder)(self._folder.checkpoints)
        checkpoints = Checkpoints(self._folder.checkpoints, self._folder.check_claim)
        state = TrainState(sharding.replicate(np.int32(step), self.layout.mesh), chosen.model.params, ())
        checkpoints.save(step, state, history, pinned=None)
        checkpoints.wait()
