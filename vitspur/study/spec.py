"""A study's config lists the keys to vary, and its runs follow from them."""

import copy
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from vitspur import files
from vitspur.config import EVALUATION_KEYS, check_key, flatten, update, validate
from vitspur.configs.common import paper_recipe
from vitspur.errors import InputError, suggest
from vitspur.models import zoo
from vitspur.study.metrics import METRICS, SWEEPS

MAX_RUNS = 10_000
NAMING_KEYS = ("model.name", "data.name")
METHOD = "method"  # beside the varied keys, in a study that has `methods`
FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"


@dataclasses.dataclass(frozen=True)
class View:
    """Describes a table with its figure. It has a row for each combination of the varied keys."""

    name: str = "results"  # of its files
    title: str = "Test accuracy"
    metrics: Sequence[str] = ("average", "worst_group")
    over: str = ""  # the figure's x axis: a varied key, `distance` or `epoch`
    paper: bool = False  # whether to set the paper's values beside ours, where they compare


@dataclasses.dataclass(frozen=True)
class Study:
    title: str = "A study"
    # A run's config, or a function from the model's and the dataset's name to one.
    base: ConfigDict | Callable[[str, str], ConfigDict] = paper_recipe
    vary: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: Sequence[int] = (0, 1, 2)
    tables: Sequence[View] = (View(),)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for every run
    # For the runs of one dataset or model, by its name.
    scoped: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    baseline: str = ""  # the model that each other one is compared with; by default the first
    variant: str = ""  # in the runs' names, to keep them apart from another study's in one workdir
    # Named sets of settings, each of which gets runs of its own. They are ranked on validation.
    methods: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    keys: Mapping[str, Any]  # the model, the dataset and whatever else is varied
    config: ConfigDict


def runs(study: Study) -> list[Run]:
    """Lists the runs a seed at a time, so that a study cut short has every row. Refuses any that cannot work."""
    _check(study)
    combinations = [dict(zip(study.vary, values, strict=True)) for values in itertools.product(*study.vary.values())]
    choices = itertools.product(study.seeds, combinations, study.methods or [""])
    made = [_run(study, varied, method, seed) for seed, varied, method in choices]
    if len({run.name.lower() for run in made}) < len(made):
        raise InputError("The study lists a seed or a value twice. List each once.")
    models = [run.config.model.name for run in made]
    if study.baseline and study.baseline not in models:
        raise InputError(f"baseline cannot be {study.baseline!r}. {suggest(study.baseline, dict.fromkeys(models))}")
    return made


def _run(study: Study, varied: dict[str, Any], method: str, seed: int) -> Run:
    chosen = {**study.settings, **varied}
    if isinstance(study.base, ConfigDict):
        config = copy.deepcopy(study.base)
    elif all(key in chosen for key in NAMING_KEYS):
        config = study.base(*(chosen[key] for key in NAMING_KEYS))
    else:
        raise InputError("The study needs model.name and data.name in `vary` or `settings`, or a config as its `base`.")
    update(config, study.settings)
    unvaried = flatten(config)
    update(config, varied | {"seed": seed})
    model = config.model.name
    dataset = config.data.name
    for scope in (dataset, model):
        if clash := sorted(set(study.scoped.get(scope, ())) & {*varied, *NAMING_KEYS, "seed"}):
            raise InputError(f"{scope}.{clash[0]} is set, but {clash[0]} tells the study's runs apart. Remove it.")
        update(config, study.scoped.get(scope, {}))
    if clash := sorted(study.methods.get(method, {}).keys() & {*chosen, *NAMING_KEYS, "seed"}):
        raise InputError(f"{clash[0]} is set for the whole study, but is part of the method {method}. Remove one.")
    update(config, study.methods.get(method, {}))
    validate(config)
    zoo.check_image_size(model, config.data.image_size)

    # A value that the base has anyway is not named, so that studies can share that run.
    others = [
        f"{key}={_slug(value)}" for key, value in varied.items() if key not in NAMING_KEYS and value != unvaried[key]
    ]
    name = "_".join(filter(None, [model, _slug(dataset), study.variant, method, *others, f"seed{seed}"]))
    keys = {"model.name": model, "data.name": dataset} | varied | ({METHOD: method} if method else {})
    return Run(name, keys, config.lock())


def _slug(value: Any) -> str:
    text = str(value)
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,32}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', text)[-24:]}-{files.digest(text)[:6]}"


def _check(study: Study) -> None:
    for key, values in {**study.vary, "seeds": study.seeds}.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"The study's {key} is {values!r}, but must be a list of one value or more.")
    if "seed" in (*study.vary, *study.settings):
        raise InputError("A study's seeds go in `seeds`, as in --config.seeds=0,1,2.")
    for key in study.vary:
        check_key(key)
        if key in EVALUATION_KEYS:
            raise InputError(f"Varying {key} would train the same model again. Set it once, or use `vitspur eval`.")
    if (count := len(study.seeds) * len(study.methods or [1]) * math.prod(map(len, study.vary.values()))) > MAX_RUNS:
        raise InputError(f"The study has {count:,} runs, over the limit of {MAX_RUNS:,}. Vary less.")

    if study.methods and len(study.vary.get("data.name", "1")) > 1:
        raise InputError("Methods are ranked on one dataset. Name one as data.name.")

    names = [view.name for view in study.tables]
    for name in filter(None, [*names, study.variant, *study.methods]):
        if not re.fullmatch(FILE_NAME, name) or names.count(name) > 1:
            raise InputError(f"{name!r} goes in file names. Use letters, digits, _ and -, and each name once.")
    for view in study.tables:
        if view.over and view.over not in (axes := [*SWEEPS, *study.vary]):
            raise InputError(f"The table {view.name} cannot be over {view.over!r}. {suggest(view.over, axes)}")
        allowed = [name for name, metric in METRICS.items() if metric.works_over(view.over)]
        for name in view.metrics or [""]:
            if name not in allowed:
                raise InputError(f"The table {view.name} cannot show {name!r}. {suggest(name, allowed)}")
