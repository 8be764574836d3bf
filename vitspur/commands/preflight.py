"""`launch/tpu.sh` runs this in the clone before it rents anything, with the words that the workers are to get.

It prints each path that the command reads below `data`, less that word, for the script to look for in the bucket.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vitspur.commands import config_flags, flags, study_flags
from vitspur.config import BY_CONTENT, OWN_FUNCTIONS, flatten, is_function
from vitspur.download import is_url
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.study import spec

# What the workers have: the folders of the clone that are sent to them, and the copy of --data.
SENT = ("vitspur", "configs", "launch")
DATA = "data"
WEIGHTS = ("model.weights", "eval.mask_weights", "eval.word_weights")


def main(argv: Sequence[str]) -> int:
    try:
        needed = {path for settings in _runs(argv) for path in _below_data(settings)}
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    print("".join(f"{path}\n" for path in sorted(needed)), end="")
    return 0


def _runs(argv: Sequence[str]) -> list[dict[str, Any]]:
    args, overrides = flags.parse(argv)
    if args.command == "eval":
        return [{key: config_flags.parse(key, text) for key, text in overrides.items()}]
    if Path(args.config).expanduser().is_file() and not _is_sent(args.config):
        raise InputError(f"--config: the workers would not have {args.config}. Put it in this clone's configs/.")
    if args.command == "study":
        study = study_flags.load(args.config, overrides)
        configs = [run.config for run in (*spec.trials(study), *spec.runs(study))]
    else:
        configs = [config_flags.load(args.config, overrides)]
    for config in configs:
        if not _may_be_a_path(config.model.name):
            zoo.check_image_size(zoo.lookup(config.model.name).network, config.model.name, config.data.image_size)
        if config.data.name not in ("waterbirds", "cmnist", "digits") and not config.data.source:
            raise InputError(f"data.name={config.data.name} needs a data.source, below {DATA}/.")
    return [flatten(config) for config in configs]


def _below_data(settings: Mapping[str, Any]) -> Iterator[str]:
    paths = {key: settings[key] for key in (*BY_CONTENT, *WEIGHTS) if key in settings}
    paths |= {key: settings[key].rpartition(":")[0] for key in OWN_FUNCTIONS if is_function(settings.get(key, ""))}
    if "model.name" in settings and _may_be_a_path(settings["model.name"]):
        paths["model.name"] = settings["model.name"]
    for key, value in paths.items():
        first, _, rest = os.path.normpath(value).partition("/")
        is_name = re.fullmatch(r"random|\w[\w.-]*/\w[\w.-]*", value) and not value.endswith((".npz", ".safetensors"))
        if first == DATA:
            yield f"/{rest}"
        elif value and not (
            is_url(value)
            or _is_sent(value)
            or (key in (*WEIGHTS, "model.name") and is_name and not Path(value).exists())
        ):
            raise InputError(
                f"{key}: the workers would not have {value}. Put it in the folder of --data, and write {DATA}/<name>."
            )


def _may_be_a_path(model: str) -> bool:
    return model not in zoo.MODELS and ("/" in model or Path(model).exists())


def _is_sent(path: str) -> bool:
    return os.path.normpath(path).partition("/")[0] in SENT and Path(path).exists()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
