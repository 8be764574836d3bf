"""This is the `vitspur` command. Slow imports wait until the flags are read, so that `--help` is quick."""

import argparse
import errno
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vitspur.classifiers.options import ModelOptions
from vitspur.commands import flags
from vitspur.errors import StoppedError, VitspurError, explaining_bucket_failure, explaining_out_of_memory

if TYPE_CHECKING:
    from vitspur.commands.terminal import Terminal

log = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    args, overrides = flags.parse(sys.argv[1:] if argv is None else argv)

    from vitspur.commands.terminal import Terminal

    terminal = Terminal()
    with terminal.showing_the_log():
        try:
            with explaining_bucket_failure(), explaining_out_of_memory("Free it, or run with JAX_PLATFORMS=cpu."):
                _dispatch(args, overrides, terminal)
        except VitspurError as error:
            log.log(logging.INFO if isinstance(error, StoppedError) else logging.ERROR, "%s", error)
            return error.exit_status
        except BrokenPipeError:  # As in `vitspur predict ... | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            advice = "\nMake room, and run the same command again." if is_full else ""
            log.error("%s%s", error, advice)
            return 2 if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) else 1
        except KeyboardInterrupt:
            return 130
    return 0


def _dispatch(args: argparse.Namespace, overrides: dict[str, str], terminal: "Terminal") -> None:
    if joined := getattr(args, "distributed", False) or getattr(args, "coordinator", None):
        from vitspur.commands import joining

        joining.join(args.coordinator, args.hosts, args.host, terminal)

    of_model = ModelOptions(
        **{name: getattr(args, name) for name in (*flags.MODEL_FLAGS, "multi_label") if name in args}
    )
    if args.command in ("audit", "repair"):
        from vitspur.commands import audit

        audit.run(args, overrides, of_model, terminal)
    elif args.command == "compare":
        from vitspur.commands import compare

        compare.run(args.folders[0], args.folders[1], args.json, terminal)
    elif args.command == "train":
        from vitspur.commands import config_flags, early

        config = config_flags.load(args.config, overrides)
        workdir = args.workdir or Path("runs", Path(args.config).stem)
        if joined:  # Hosts must fail together, which the early checks would not.
            early.keep_the_runs_settings(config, overrides, workdir)
            source = None
        else:
            source = early.for_training(config, overrides, workdir, terminal.progress)
        from vitspur.commands import train

        train.run(config, workdir, terminal, source)
    elif args.command == "eval":
        from vitspur.commands import early

        early.for_a_finished_run(args.workdir)
        from vitspur.commands import evaluate

        evaluate.run(args.workdir, overrides, terminal)
    elif args.command == "study":
        from vitspur.commands import study

        options = {name: getattr(args, name) for name in ("shard", "dry_run", "report_only", "trials_only")}
        study.run(args.config, overrides, args.workdir, terminal, **options)
    elif args.command == "plan":
        from vitspur.commands import config_flags, plan

        plan.run(config_flags.load(args.config, overrides), args.tpu, args.json, terminal)
    elif args.command == "prepare":
        from vitspur.commands import config_flags, prepare

        prepare.run(config_flags.load(args.config, overrides), terminal)
    elif args.command == "export":
        from vitspur.commands import early

        early.for_a_finished_run(args.workdir)
        from vitspur.commands import export

        export.run(args.workdir, args.output, args.format, terminal, args.trained_head)
    elif args.command == "predict":
        from vitspur.commands import early

        early.for_predicting(args.model, of_model, args.inputs)
        from vitspur.commands import predict

        predict.run(args.model, args.inputs, args.precision, args.bit_depth, of_model)
    elif args.command == "score":
        from vitspur.commands import score

        columns = args.label_column, args.attribute_column, args.prediction_column
        score.run(
            args.table, columns, args.split, args.json, terminal, args.unit_column, args.positive_class, args.threshold
        )
    elif args.command == "compose":
        from vitspur.commands import compose

        options = {name: getattr(args, name) for name in ("correlation", "seed", "ood_share", "correct_labels")}
        compose.run(args.cub, args.masks, args.places, args.output, terminal, **options)
    elif args.command == "cache":
        from vitspur.commands import cache

        cache.run(args.clear, terminal)
    else:
        from vitspur.commands import models

        models.run(terminal)
