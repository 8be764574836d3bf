"""Just Train Twice (Liu et al. 2021) makes a short plain run first, whose errors the real one then sees more often."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import files
from vitspur.config import update
from vitspur.data.records import Record, labels_and_attributes
from vitspur.data.sampling import Sampling, with_copies
from vitspur.devices import hosts
from vitspur.errors import VitspurError
from vitspur.results import cost, formats
from vitspur.results.history import History
from vitspur.results.run_folder import RunFolder

log = logging.getLogger(__name__)

SHARE_OF_STEPS = 0.1


def first_stage(config: ConfigDict) -> ConfigDict:
    """Returns the config of the plain run."""
    steps = config.train.jtt_steps or max(1, round(SHARE_OF_STEPS * config.train.steps))
    plain = copy.deepcopy(config)
    schedule = {"train.steps": steps, "train.warmup_steps": config.train.warmup_steps * steps // config.train.steps}
    method = {"train.loss": "erm", "train.sampler": "uniform", "train.select": "last"}
    update(plain, schedule | method | {"train.eval_every": 0, "train.epoch_curves": False, "eval.splits": ("train",)})
    log.info(f"JTT: first {steps:,} plain steps, to find the images that a model gets wrong.")
    return plain


def store_errors(
    plain: ConfigDict, folder: RunFolder, records: Sequence[Record], logits: np.ndarray, history: History
) -> None:
    """Keeps which training images the plain run got wrong, so that a resumed run need not repeat it."""
    wrong = logits.argmax(axis=-1) != labels_and_attributes(records)[0]
    errors = [record.id for record, is_wrong in zip(records, wrong, strict=True) if is_wrong]
    as_many_as_the_rest = max(1, round((len(records) - len(errors)) / max(1, len(errors))) - 1)
    stage = {
        "format_version": formats.RUN_VERSION,
        "steps": plain.train.steps,
        "seconds": cost.of_steps(history, plain.train.batch_size),
        "copies": plain.train.jtt_copies or as_many_as_the_rest,
        "errors": errors,
    }
    hosts.on_leader(files.write_json)(folder.jtt_errors, stage)


@hosts.on_leader
def stored(folder: RunFolder) -> dict[str, Any] | None:
    return formats.read_run_file(folder.jtt_errors, "errors") if folder.jtt_errors.exists() else None


def sampling(folder: RunFolder, records: Sequence[Record]) -> Sampling:
    stage = stored(folder)
    assert stage, "the first stage has run"
    hosts.on_leader(files.remove_folder)(folder.first_stage().checkpoints)
    if not (errors := set(stage["errors"])):
        raise VitspurError(
            f"JTT has nothing to repeat: after {stage['steps']:,} steps, its first model gets all {len(records):,} "
            "training images right. Lower train.jtt_steps in a new --workdir, or take a method that needs no errors."
        )
    log.info(f"JTT: the first model gets {len(errors):,} images wrong. Each gets {stage['copies']:,} more copies.")
    return with_copies(np.array([record.id in errors for record in records]), stage["copies"])
