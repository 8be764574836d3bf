"""Just Train Twice (Liu et al. 2021): a short plain run first, whose errors the real one then sees more often."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import files
from vitspur.config import update
from vitspur.data.records import Record, labels_and_attributes
from vitspur.data.sampling import Sampling, with_copies
from vitspur.errors import VitspurError
from vitspur.run import cost
from vitspur.run.folder import FORMAT_VERSION, RunFolder, read_versioned
from vitspur.run.stepping import Outcome
from vitspur.training import hosts

log = logging.getLogger(__name__)

SHARE_OF_STEPS = 0.1


def sampling(
    config: ConfigDict, folder: RunFolder, records: Sequence[Record], train: Callable[[ConfigDict, RunFolder], Outcome]
) -> Sampling:
    stage = folder.first_stage()
    found = stored(folder) or _first_stage(config, folder, records, train)
    hosts.on_leader(files.remove_folder)(stage.checkpoints)
    if not (errors := set(found["errors"])):
        raise VitspurError(
            f"JTT has nothing to repeat: after {found['steps']:,} steps, its first model gets all {len(records):,} "
            "training images right. Lower train.jtt_steps in a new --workdir, or take a method that needs no errors."
        )
    log.info(f"JTT: the first model gets {len(errors):,} images wrong. Each gets {found['copies']:,} more copies.")
    return with_copies(np.array([record.id in errors for record in records]), found["copies"])


@hosts.on_leader
def stored(folder: RunFolder) -> dict[str, Any] | None:
    return read_versioned(folder.jtt_errors, "errors") if folder.jtt_errors.exists() else None


def _first_stage(
    config: ConfigDict, folder: RunFolder, records: Sequence[Record], train: Callable[[ConfigDict, RunFolder], Outcome]
) -> dict[str, Any]:
    steps, plain = config.train.jtt_steps or max(1, round(SHARE_OF_STEPS * config.train.steps)), copy.deepcopy(config)
    schedule = {"train.steps": steps, "train.warmup_steps": config.train.warmup_steps * steps // config.train.steps}
    method = {"train.loss": "erm", "train.sampler": "uniform", "train.select": "last"}
    update(plain, schedule | method | {"train.eval_every": 0, "train.epoch_curves": False, "eval.splits": ("train",)})
    log.info(f"JTT: first {steps:,} plain steps, to find the images that a model gets wrong.")
    outcome = train(plain, folder.first_stage())

    wrong = outcome.evaluations[0].logits.argmax(axis=-1) != labels_and_attributes(records)[0]
    errors = [record.id for record, is_wrong in zip(records, wrong, strict=True) if is_wrong]
    as_many_as_the_rest = max(1, round((len(records) - len(errors)) / max(1, len(errors))) - 1)
    found = {
        "format_version": FORMAT_VERSION,
        "steps": steps,
        "seconds": cost.of_steps(outcome.history, config.train.batch_size),
        "copies": config.train.jtt_copies or as_many_as_the_rest,
        "errors": errors,
    }
    hosts.on_leader(files.write_json)(folder.jtt_errors, found)
    return found
