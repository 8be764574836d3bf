"""Where a head is not enough, a network's last blocks are trained too, on the weights and copies of the best head."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util

from vitspur import threads
from vitspur.annotators import passes
from vitspur.classifiers.outside import decode_and_prepare, in_batches
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.data.image_sets import ImageSet
from vitspur.devices import compiling
from vitspur.errors import InputError
from vitspur.models.parts import block_paths
from vitspur.progress import Progress
from vitspur.repairs.base import Fitted, RepairInputs
from vitspur.stats.heads import Head
from vitspur.weights import pretrained
from vitspur.weights.pretrained import Tensors

NAME = "tuned"
FOLDS = 4
STEPS = 100
BATCH_SIZE = 32
RATE = 1e-4  # Adam's, at the start of a cosine
MOST_BYTES = 8 << 30  # of the blocks' inputs, which stay in memory


@dataclasses.dataclass(frozen=True)
class Tuned:
    blocks: Tensors  # by their place in the network's parameters
    head: Head  # for the data's classes


class Tuner:
    """Cuts the network before its last blocks. Each half is the whole network, less what the compiler finds unused."""

    def __init__(self, model: OutsideNetwork, num_blocks: int, progress: Progress) -> None:
        paths = block_paths(model.pretrained.network)
        if num_blocks > len(paths):
            raise InputError(f"--tune={num_blocks}: {model.name} has {len(paths)} blocks.")
        self._model = model
        self._progress = progress
        self._cut = paths[-num_blocks]
        self._params = pretrained.flat_params(model.pretrained)
        prefixes = tuple(f"{path}/" for path in paths[-num_blocks:])
        self._blocks = {key: tensor for key, tensor in self._params.items() if key.startswith(prefixes)}
        self._on_device = jax.device_put(self._params)
        self._optimiser = optax.adam(optax.cosine_decay_schedule(RATE, STEPS))
        self._first_half = compiling.inference(self._until_the_cut)
        self._second_half = compiling.jit(self._from_the_cut)
        self._step = compiling.jit(self._update)

    def check_size(self, count: int) -> None:
        size = self._model.pretrained.image_size
        shape = jax.eval_shape(self._until_the_cut, self._params, np.zeros((1, size, size, 3), np.uint8))
        if (needed := count * shape.size * shape.dtype.itemsize) > MOST_BYTES:
            raise InputError(
                f"--tune would keep {needed >> 30} GiB for {count:,} images and copies; the limit is "
                f"{MOST_BYTES >> 30} GiB. Give fewer training rows, or leave it out."
            )

    def inputs(self, images: ImageSet) -> Iterator[np.ndarray]:
        """Yields batches of what the blocks get."""
        examples = images.examples()

        def read(row: int) -> tuple[str, Any]:
            name = images.records[row].id
            return name, np.asarray(decode_and_prepare(name, examples[row]["image"], self._model.prepare))

        with self._progress(f"Evaluating {images.name}", "images", 0, len(examples)) as advance:
            for batch in in_batches(threads.in_order(read, range(len(examples))), passes.BATCH_SIZE):
                squares = np.stack([square for _, square in batch])
                yield passes.padded(lambda full: [self._first_half(self._on_device, full)], squares)[0]
                advance(len(batch))

    def fit(self, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, head: Head, seed: int) -> Tuned:
        """Trains the blocks under a head that stays as it is. Images are drawn by their weights."""
        batches = np.random.default_rng(seed).choice(len(labels), (STEPS, BATCH_SIZE), p=weights / weights.sum())
        blocks = self._blocks
        state = self._optimiser.init(blocks)
        with self._progress("Tuning", "steps", 0, STEPS) as advance:
            for rows in batches:
                blocks, state = self._step(blocks, state, self._on_device, head, inputs[rows], labels[rows])
                advance(1)
        return Tuned(jax.tree.map(np.asarray, blocks), head)

    def logits(self, tuned: Tuned, inputs: np.ndarray) -> np.ndarray:
        params = self._on_device | jax.device_put(tuned.blocks)
        batches = np.split(inputs, range(passes.BATCH_SIZE, len(inputs), passes.BATCH_SIZE))
        features = [passes.padded(lambda full: [self._second_half(params, full)], batch)[0] for batch in batches]
        return tuned.head.logits(np.concatenate(features))

    def scorer(self, tuned: Tuned) -> Callable[[ImageSet], np.ndarray]:
        return lambda images: np.concatenate([self.logits(tuned, batch) for batch in self.inputs(images)])

    def _features(
        self, params: Tensors, pixels: jax.Array, at_the_cut: Callable[[jax.Array], jax.Array], **options: Any
    ) -> jax.Array:
        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.method_name == "__call__" and "/".join(context.module.path) == self._cut:
                args = (at_the_cut(args[0]), *args[1:])
            return call(*args, **kwargs)

        with nn.intercept_methods(intercept):
            nested = traverse_util.unflatten_dict(params, sep="/")
            return self._model.pretrained.network.run(nested, pixels, features_only=True, **options)

    def _until_the_cut(self, params: Tensors, squares: jax.Array, **options: Any) -> jax.Array:
        caught = []

        def catch(x: jax.Array) -> jax.Array:
            caught.append(x)
            return x

        self._features(params, self._model.normalisation(squares), catch, **options)
        return caught[0].reshape(len(squares), -1)

    def _from_the_cut(self, params: Tensors, inputs: jax.Array) -> jax.Array:
        size = self._model.pretrained.image_size
        return self._features(params, jnp.zeros((len(inputs), size, size, 3)), lambda x: inputs.reshape(x.shape))

    def _update(
        self, blocks: Tensors, state: Any, params: Tensors, head: Head, inputs: jax.Array, labels: jax.Array
    ) -> tuple[Any, Any]:
        def loss(blocks: Tensors) -> jax.Array:
            logits = (
                jnp.matmul(self._from_the_cut(params | blocks, inputs), head.kernel, precision="highest") + head.bias
            )
            return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))

        updates, state = self._optimiser.update(jax.grad(loss)(blocks), state)
        return optax.apply_updates(blocks, updates), state


class TunedNetworks(NamedTuple):
    fitted: Fitted  # for the comparison
    of_all: Tuned
    of_folds: Sequence[tuple[np.ndarray, Tuned]]


def tune(tuner: Tuner, inputs: RepairInputs, originals: ImageSet, start: Fitted) -> TunedNetworks:
    """Goes on from a pooled head, in fewer folds than that had."""
    pool = inputs.pool
    recipe = start.recipe
    assert recipe
    tuner.check_size(len(pool.labels))
    sets = [originals, *(copies.images for copies in pool.copies)]
    activations = np.concatenate([batch for images in sets for batch in tuner.inputs(images)])

    def fit(left_out: np.ndarray | None) -> Tuned:
        head, _ = pool.fit(recipe, left_out, start.settings)
        return tuner.fit(activations, pool.labels, pool.weights(recipe, left_out), head, inputs.seed)

    folds = [np.any(pool.folds[first::FOLDS], axis=0) for first in range(min(FOLDS, len(pool.folds)))]
    of_folds = [(fold, fit(fold)) for fold in folds]
    logits = np.zeros_like(start.pool_logits)
    for fold, tuned in of_folds:
        logits[fold[pool.origins]] = tuner.logits(tuned, activations[fold[pool.origins]])
    method = f"{start.method} The last blocks were then trained under that head, for {STEPS} steps of Adam."
    return TunedNetworks(dataclasses.replace(start, method=method, pool_logits=logits), fit(None), of_folds)
