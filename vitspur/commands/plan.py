"""`vitspur plan` shows whether a training step fits a TPU."""

import dataclasses
import json
import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from vitspur.commands import config_flags
from vitspur.commands.terminal import Terminal
from vitspur.devices import tpus
from vitspur.display.tables import Table
from vitspur.errors import VitspurError
from vitspur.runs import planning

log = logging.getLogger(__name__)

HEADER = ["TPU", "chips", "micro-batch", "passes", "GiB per chip", "of", "TFLOP per step"]
NOTE = "Memory is the compiler's peak for the training step, with the batches that wait. Nothing was run."


def run(config: ConfigDict, names: str, as_json: bool, terminal: Terminal) -> None:
    wanted = [tpus.canonical(name) for name in config_flags.split(names) or [names]]
    plans = [planning.plan(config, name) for name in wanted]
    if as_json:
        for plan in plans:
            terminal.say(json.dumps(dataclasses.asdict(plan)))
    else:
        batch = f"{config.train.batch_size:,} images of {config.data.image_size} px"
        title = f"{config.model.name}, {batch} a step, in {plans[0].precision}"
        terminal.show(Table(title, HEADER, [_row(plan) for plan in plans], [], [NOTE]))
    for plan in plans:
        if plan.micro_batch not in (None, plan.first_tried):
            log.warning(
                f"On {plan.tpu}, {plan.first_tried} images at a time do not fit. "
                f"Train with --config.train.micro_batch_size={plan.micro_batch}."
            )
    if too_small := [plan.tpu for plan in plans if plan.micro_batch is None]:
        raise VitspurError(
            f"Not even one image at a time fits {', '.join(too_small)}. "
            "Lower data.image_size, set train.shard_weights=True, or take a TPU with more memory."
        )


def _row(plan: planning.Plan) -> Sequence[str]:
    fit = ["none", "", ""]
    if plan.peak_bytes is not None:
        fit = [str(plan.micro_batch), str(plan.passes), f"{plan.peak_bytes / 2**30:.2f}"]
    return [plan.tpu, str(plan.chips), *fit, f"{plan.chip_bytes / 2**30:.2f}", f"{plan.flops_per_step / 1e12:,.1f}"]
