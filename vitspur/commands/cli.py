"""The `vitspur` command. Everything slow to import waits until the flags are read, so `--help` is quick."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import vitspur
from vitspur.errors import StoppedError, VitspurError

if TYPE_CHECKING:
    from vitspur.commands.terminal import Terminal

log = logging.getLogger(__name__)

OVERRIDE = "--config."
OVERRIDE_HELP = (
    "Any config key can be overridden: --config.train.steps=100 --config.data.source=DIR --config.eval.splits=val,test"
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    flags, overrides = _split_overrides(parser, sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(flags)

    from vitspur.commands.terminal import Terminal

    terminal = Terminal()
    with terminal.showing_the_log():
        try:
            _dispatch(args, overrides, terminal)
        except VitspurError as error:
            log.log(logging.INFO if isinstance(error, StoppedError) else logging.ERROR, "%s", error)
            return error.exit_status
        except OSError as error:
            log.error("%s", error)
            return 2 if isinstance(error, PermissionError | NotADirectoryError) else 1
        except KeyboardInterrupt:
            return 130
    return 0


def _dispatch(args: argparse.Namespace, overrides: dict[str, str], terminal: "Terminal") -> None:
    from vitspur.commands import config_flags

    config = config_flags.load(args.config, overrides)
    if args.command == "prepare":
        from vitspur.commands import prepare

        prepare.run(config, terminal)
    else:
        from vitspur.commands import train

        train.run(config, args.workdir or Path("runs", Path(args.config).stem), terminal)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vitspur", description=vitspur.__doc__)
    parser.add_argument("--version", action="version", version=f"vitspur {vitspur.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, epilog=OVERRIDE_HELP, allow_abbrev=False)
        command.add_argument(
            "--config",
            default="quickstart",
            help="a config file, or the name of a shipped one such as vit_b16_waterbirds (default: quickstart)",
        )
        return command

    train = add("train", "Fine-tune a model and report its accuracy by group. Run again, it resumes.")
    train.add_argument("--workdir", help="the run's folder (default: runs/<config name>)")
    add("prepare", "Build and check the dataset, and print its groups.")
    return parser


def _split_overrides(parser: argparse.ArgumentParser, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    flags, overrides = [], {}
    remaining = iter(argv)
    for word in remaining:
        if not word.startswith(OVERRIDE):
            flags.append(word)
            continue
        key, equals, value = word.removeprefix(OVERRIDE).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            parser.error(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = value
    return flags, overrides
