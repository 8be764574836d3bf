"""This module defines the command line's flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import vitspur
from vitspur.shorthands import SHORTHANDS

OVERRIDE = "--config."
OVERRIDE_HELP = (
    "Any config key can be overridden: --config.train.steps=100 --config.data.source=DIR --config.eval.splits=val,test"
)
EVAL_HELP = (
    "For example: --config.eval.splits=train --config.data.pairs=DIR --config.data.ood=DIR --config.data.masks=DIR "
    "--config.eval.attention_distances=2,4,8 --config.refit.method=best"
)
AUDIT_HELP = "Config keys work too, as in --config.data.pairs=pairs.csv or --config.model.name=resnet50."
MODEL_HELP = (
    "a run, an export, a transformers or timm folder or hub name, a LoRA adapter, net.onnx, a PyTorch state dict, "
    "or file.py:function"
)
MODEL_FLAGS = {
    "architecture": "of a state dict, in timm or torchvision: resnet18, or 'timm:vit_base_patch16_224(img_size=384)'",
    "weights_key": "which of a checkpoint's state dicts, such as state_dict_ema",
    "base_model": "of a LoRA adapter, if it is not where the adapter says",
    "prompt": "for CLIP or SigLIP without a head (default: 'a photo of a {}.')",
    "class_map": "from the model's classes to the data's, as in '0=cat;151-268=dog;*=', or a CSV of from,to",
    "class_names": "the model's classes in order, if its files do not name them",
    "resize": "the shorter side (256), or height and width (224x224), if its files do not say",
    "crop": "from the centre, such as 224",
    "filter": "such as bilinear or bicubic",
    "mean": "of red, green and blue from 0 to 1, such as 0.485,0.456,0.406",
    "std": "their deviations",
    "max_pixel": "255 if the mean and deviations are of pixels from 0 to 255, as in Keras",
    "channel_order": "bgr if the model takes blue first; the mean and deviations are then in that order",
    "scores_key": "the name or place of the scores, if the model returns several things that could be",
    "outputs": "logits or probabilities, where a function's or an ONNX file's scores could be either",
    "head": "of a repaired run: refitted (the default) or trained",
}
STUDY_HELP = (
    "A key overrides every run (--config.train.steps=100), or those of one dataset or model "
    "(--config.celeba.data.source=DIR). --config.seeds, --config.model.name and the keys that the study varies "
    "take lists."
)


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Returns the flags, and the text of each `--config.a.b=V` by its key."""
    parser = _parser()
    flags, overrides = _split_overrides(parser, argv)
    args = parser.parse_args(flags)
    if overrides and args.command not in ("audit", "repair", "train", "eval", "prepare", "study", "plan"):
        parser.error(f"{args.command} takes no {OVERRIDE}{next(iter(overrides))}")
    if args.command in ("audit", "repair"):
        _add_shorthands(parser, args, overrides)
    named = [getattr(args, name, None) is not None for name in ("coordinator", "hosts", "host")]
    if any(named) and not (all(named) and 0 <= args.host < args.hosts):
        parser.error("--coordinator, --hosts and --host go together, with --host from 0 to one less than --hosts")
    return args, overrides


def _add_shorthands(parser: argparse.ArgumentParser, args: argparse.Namespace, overrides: dict[str, str]) -> None:
    """Turns flags such as --label-column into the config keys that they stand for."""
    for name, (key, _) in SHORTHANDS.items():
        value = getattr(args, name)
        if value is None:
            continue
        if overrides.get(key, value) != value:
            parser.error(f"--{name.replace('_', '-')} and {OVERRIDE}{key} are the same setting: give one")
        overrides[key] = value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vitspur", description=vitspur.__doc__)
    parser.add_argument("--version", action="version", version=f"vitspur {vitspur.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    audit = _audit_flags(add("audit", "Ask whether a model that you already have relies on a shortcut."))
    audit.add_argument("--write-training-data", default="", metavar="DIR", help="write weights and edited images")
    audit.set_defaults(output="", tune=0)
    _repair_flags(add("repair", "Give your model a new head that does without its shortcuts, and audit the result."))
    compare = add("compare", "Compare two audits or runs on the same images, with paired intervals.")
    compare.add_argument("folders", nargs=2, type=_path, metavar="FOLDER")
    compare.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    train = _with_config(add("train", "Fine-tune a model and report its accuracy by group. Run again, it resumes."))
    train.add_argument("--workdir", help="the run's folder, or gs://BUCKET/FOLDER (default: runs/<config name>)")
    evaluate = add("eval", "Add splits, analyses or a refitted head to a finished run, without training it again.")
    evaluate.add_argument("--workdir", required=True, help="the run's folder")
    evaluate.epilog = EVAL_HELP
    for command in (train, evaluate):
        _host_flags(command)
    _plan_flags(_with_config(add("plan", "Compile the training step for a TPU, without one, and see whether it fits.")))
    _study_flags(add("study", "Train many runs, then write their tables and figures. Run again, it resumes."))
    _with_config(add("prepare", "Build and check the dataset, and print its groups."))
    _export_flags(add("export", "Write a finished run's model to a folder of its own."))
    _predict_flags(
        add("predict", "Classify images with any model that audit takes. Prints path,prediction,probability.")
    )
    _score_flags(add("score", "Accuracy by group, for predictions that any tool has made."))
    _compose_flags(add("compose", "Make a Waterbirds set, its pairs and its OOD scenes from CUB and Places."))
    cache = add("cache", "Show what takes the room in the cache, or clear it.")
    cache.add_argument("--clear", nargs="*", metavar="KIND", help="these kinds, or all; not while a run is going")
    add("models", "List the models, and whether their weights are at hand.")
    return parser


def _with_config(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    command.epilog = OVERRIDE_HELP
    command.add_argument(
        "--config",
        default="quickstart",
        help="a config file, or the name of a shipped one such as vit_b16_waterbirds (default: quickstart)",
    )
    return command


def _repair_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--output", required=True, type=_not_empty, help="a new or empty folder, for the model in the form that it has")
    add("--tune", nargs="?", type=int, const=1, default=0, metavar="N", help="also train the last block, or the last N")
    _audit_flags(command, "repairs").set_defaults(write_training_data="")


def _not_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("name a folder")
    return text


def _audit_flags(command: argparse.ArgumentParser, parent: str = "audits") -> argparse.ArgumentParser:
    command.epilog = AUDIT_HELP
    add = command.add_argument
    add("--data", required=True, help="a table of path,label, a folder for each class, or a dataset as it ships")
    subject = command.add_mutually_exclusive_group().add_argument
    subject("--model", help=f"{MODEL_HELP}. Without either, in an audit, a frozen backbone's head is cross-validated")
    subject("--predictions", default="", help="a CSV of path,prediction, and perhaps score_<class> for each class")
    add("--workdir", help=f"the report's folder (default: {parent}/<data>_<model>)")
    add("--review", default="", metavar="FILE", help="the review.json that a report's page saved")
    add("--quick", action="store_true", help="only what the predictions alone can show; downloads nothing")
    add("--fail-on-shortcut", action="store_true", help="end with status 3 for a shortcut, and 4 if none is ruled out")
    add(
        "--min-worst-group",
        type=_share,
        metavar="SHARE",
        help="end with status 3 if a group is below it, and 4 if one is empty",
    )
    table = command.add_argument_group("the data")
    for name, (key, summary) in SHORTHANDS.items():
        table.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=f"{summary} [{key}]")
    _model_flags(command)
    return command


def _model_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the model")
    for name, summary in MODEL_FLAGS.items():
        group.add_argument(f"--{name.replace('_', '-')}", default="", metavar="X", help=summary)
    group.add_argument("--multi-label", action="store_true", help="each output is a label of its own, with a sigmoid")


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to 1, such as 0.8")
    return float(text)


def _host_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("several hosts, each of which runs the same command").add_argument
    add("--distributed", action="store_true", help="find the other hosts through Cloud TPU or Slurm")
    add("--coordinator", type=_address, metavar="ADDRESS:PORT", help="or name host 0, and a free port on it")
    add("--hosts", type=int, metavar="N", help="with the number of hosts")
    add("--host", type=int, metavar="I", help="and this one's, from 0")


def _address(text: str) -> str:
    name, _, port = text.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 65_536):
        raise argparse.ArgumentTypeError(f"{text!r} is not ADDRESS:PORT, such as node1:8476")
    return text


def _plan_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--tpu", required=True, help="such as v5e-8; or several, with commas between")
    command.add_argument("--json", action="store_true", help="print a JSON object for each, in place of the table")


def _study_flags(command: argparse.ArgumentParser) -> None:
    command.epilog = STUDY_HELP
    add = command.add_argument
    add("--config", required=True, help="a study's file, or the name of a shipped one such as table2")
    add("--workdir", help="the study's folder (default: runs/<config name>)")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do the I-th of N shares of the runs")
    only = command.add_mutually_exclusive_group().add_argument
    only("--dry-run", action="store_true", help="list the runs and what each still needs; write nothing")
    only("--report-only", action="store_true", help="write the tables from the finished runs; needs no data")
    only("--trials-only", action="store_true", help="run the sweep on validation, and stop before any test")


def _shard(text: str) -> tuple[int, int]:
    """Parses a shard, which job schedulers count from 1 or from 0: 0/N is N/N."""
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(count) >= max(1, int(index))):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, such as 2/4, with I from 1 to N")
    return (int(index) - 1) % int(count), int(count)


def _export_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--workdir", required=True, help="the run's folder")
    command.add_argument("--output", required=True, type=_path, help="a new or empty folder")
    command.add_argument(
        "--format", action="append", default=[], help="what to write beside the safetensors: npz,transformers,jax"
    )
    command.add_argument("--trained-head", action="store_true", help="even if the run has a refitted one")


def _predict_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", required=True, help=f"{MODEL_HELP}; or a name such as resnet50")
    _model_flags(command)
    command.add_argument(
        "--bit-depth", type=int, default=0, metavar="N", help="of 16-bit files, in place of the model's or their own"
    )
    command.add_argument("--precision", default="float32", help="float32 (default), bfloat16 or auto")
    command.add_argument("inputs", nargs="+", type=_path, metavar="IMAGE_OR_FOLDER", help="folders with all below them")


def _score_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("table", type=_path, metavar="PREDICTIONS.csv", help="with the columns label,attribute,prediction")
    command.epilog = "--attribute-column takes several, as in view,sex,age; view+sex crosses two."
    add("--json", action="store_true", help="print one JSON object, in the form of a split in results.json")
    add("--split", choices=("train", "val", "test"), help="only these rows, by the column split")
    for role, default in (("label", "label"), ("attribute", ""), ("prediction", "prediction")):
        add(f"--{role}-column", default=default, metavar="NAME", help=f"if it is not called {role}")
    add("--unit-column", default="", metavar="NAME", help=SHORTHANDS["unit_column"][1])
    add("--positive-class", default="", metavar="NAME", help=SHORTHANDS["positive_class"][1])
    add("--threshold", type=_share, default=0.0, help=SHORTHANDS["threshold"][1])


def _compose_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--cub", required=True, type=_path, help="the folder CUB_200_2011")
    add("--masks", required=True, type=_path, help="the folder of its segmentations")
    add("--places", required=True, type=_path, help="the folder of Places365, or just of its four categories")
    add("--output", required=True, type=_path, help="a new or empty folder")
    add("--correlation", type=float, default=0.95, help="share of training birds on their usual place (default: 0.95)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--ood-share", type=float, default=0.2, help="share of the scenes to set aside as OOD (default: 0.2)")
    add("--correct-labels", action="store_true", help="do not repeat Waterbirds' three mislabelled species")


def _path(text: str) -> Path:
    return Path(text).expanduser()  # A shell leaves the tilde of --flag=~/folder as it is.


def _split_overrides(parser: argparse.ArgumentParser, argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    flags = []
    overrides = {}
    remaining = iter(argv)
    for word in remaining:
        if not word.startswith(OVERRIDE):
            flags.append(word)
            continue
        key, equals, value = word.removeprefix(OVERRIDE).partition("=")
        if not equals:
            value = next(remaining, "--")
            if value.startswith("--"):
                parser.error(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = value
    return flags, overrides
