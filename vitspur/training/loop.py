"""This is the training loop, for a whole network on images and for a head on cached features alike."""

import contextlib
import logging
from collections.abc import Iterator

from vitspur.classifiers.network import FlaxClassifier
from vitspur.data.sampling import Sampling
from vitspur.devices import hosts
from vitspur.errors import DivergedError, StoppedError
from vitspur.results.history import History
from vitspur.training import recipe, steps
from vitspur.training.job import Job, Trained
from vitspur.training.monitoring import Monitor
from vitspur.training.trainable import HeadAlone, WholeNetwork

log = logging.getLogger(__name__)


def train(job: Job, pretrained: FlaxClassifier, sampling: Sampling) -> Trained:
    """Trains from the folder's last checkpoint, or else afresh, and returns the model that `train.select` picks."""
    config = job.config
    dataset = job.dataset
    stop = job.stop
    total = job.config.train.steps
    trainable = HeadAlone(job, pretrained) if config.train.frozen else WholeNetwork(job, pretrained)
    checkpoints = trainable.checkpoints
    mesh = trainable.layout.mesh
    schedule = recipe.schedule(config)
    groups = len(dataset.source.classes), len(dataset.source.attributes)
    loss = recipe.loss(config, *sampling.by_group(dataset.records("train"), groups), job.functions.loss)
    frozen = recipe.frozen(config, pretrained.model.network)
    optimizer = recipe.optimizer(config, frozen)
    train_step = steps.make_train_step(
        trainable.network, trainable.normalise, optimizer, mesh, trainable.sharded, loss, schedule, frozen
    )

    shapes = steps.state_shapes(trainable.params, optimizer, mesh, trainable.sharded, loss)
    if checkpoints.latest_step() is None:
        state = steps.place_initial_state(trainable.params, optimizer, shapes, loss)
        history = History()
    else:
        state, history = checkpoints.restore_latest(shapes)
        log.info("Resuming from step %d.", state.step)
    first_step = stop.step = step = int(state.step)
    monitor = Monitor(job, history, len(sampling.rows))

    def save() -> None:
        monitor.catch_up()  # It raises if any step so far was not finite.
        if not steps.all_finite(state.params):
            raise DivergedError(f"The weights are not finite after step {step:,}.")
        checkpoints.save(step, state, history, pinned=monitor.best_step())

    with contextlib.closing(monitor), contextlib.closing(checkpoints), _advising_on_divergence(trainable):
        try:
            with trainable.batches(sampling, step) as batches, monitor.showing(step):
                while True:
                    # This comes first, since the last attempt may have been stopped while it validated.
                    if step and monitor.pauses_at(step):
                        monitor.catch_up()
                        classifier = trainable.classifier(state, final=step == total)
                        if monitor.validate(step, classifier) or monitor.saves_at(step):
                            save()
                    if step == total:
                        break
                    batch = monitor.fetch(batches)
                    status = hosts.status(mesh, stop.number, monitor.waited)
                    state, measured = train_step(state, batch, config.seed, status)
                    stop.step = step = step + 1
                    monitor.dispatched(step, measured)  # It reads the step before, while the devices work on this one.
                    if hosts.count() == 1 or monitor.some_host_signalled:
                        stop.check(step)

            best = monitor.best_step() or total
            if best != total:
                classifier = trainable.classifier(checkpoints.restore(best, shapes)[0], final=True)
            monitor.score(best, classifier)
            trainable.finish(classifier, best, history)
        except StoppedError:
            save()
            checkpoints.wait()
            raise
    return Trained(classifier, best, first_step or None, history)


@contextlib.contextmanager
def _advising_on_divergence(trainable: WholeNetwork | HeadAlone) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        trainable.checkpoints.wait()
        saved = trainable.checkpoints.latest_step()
        kept = f"The last good checkpoint, of step {saved:,}, is kept." if saved else "Nothing had been saved yet."
        raise DivergedError(f"{error} {kept} {recipe.AGAINST_DIVERGENCE}") from None
