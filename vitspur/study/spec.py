"""A study's config lists the keys to vary, and its runs follow from them."""

import copy
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from vitspur import files
from vitspur.config import EVALUATION_KEYS, READER_OPTIONS, check_key, flatten, update, validate
from vitspur.configs.common import paper_recipe
from vitspur.errors import InputError, suggest
from vitspur.models import zoo
from vitspur.study.metrics import AXES, METRICS
from vitspur.weights import naming

MAX_RUNS = 10_000
NAMING_KEYS = ("model.name", "data.name")
METHOD = "method"  # beside the varied keys, in a study that has `methods`
FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
# What a sweep can choose by, on validation.
CRITERIA = {"worst_group": "worst-group accuracy", "group_mean": "mean of the groups", "average": "average accuracy"}
# A trial's config. It never reads the test split.
ON_VALIDATION = {
    "eval.splits": ("val",),
    "eval.analyses": (),
    "eval.interventions": (),
    "eval.slices": "off",
    "train.epoch_curves": False,
    "refit.method": "none",
    "refit.groups": "",
}

Settings = Mapping[str, Any]  # values by config key
Keys = tuple[tuple[str, Any], ...]  # the items of a dictionary


@dataclasses.dataclass(frozen=True)
class View:
    """Describes a table with its figure. It has a row for each combination of the varied keys."""

    name: str = "results"  # of its files
    title: str = "Test accuracy"
    metrics: Sequence[str] = ("average", "worst_group")
    over: str = ""  # the figure's x axis: a varied key, `distance` or `epoch`
    paper: bool = False  # whether to set the paper's values beside ours, where they compare


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Each row of the study tries every combination in its grid, and the best on validation gets the study's seeds."""

    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)  # values by config key
    # Grids that replace or add keys for some rows, by the name of a dataset, model or method, or by a varied value.
    scoped: Mapping[str, Mapping[str, Sequence[Any]]] = dataclasses.field(default_factory=dict)
    by: str = "worst_group"  # one of CRITERIA
    seeds: Sequence[int] = (100,)  # of the trials; none of the study's own

    def grid_for(self, keys: Settings) -> dict[str, Sequence[Any]]:
        grid = dict(self.grid)
        for scope in scopes(keys):
            grid.update(self.scoped.get(scope, {}))
        return grid


@dataclasses.dataclass(frozen=True)
class Study:
    title: str = "A study"
    # A run's config, or a function from the model's and the dataset's name to one.
    base: ConfigDict | Callable[[str, str], ConfigDict] = paper_recipe
    vary: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: Sequence[int] = (0, 1, 2)
    tables: Sequence[View] = (View(),)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for every run
    # For some of the runs, by the name of a dataset, model or method, or by a varied value.
    scoped: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    baseline: str = ""  # the model that each other one is compared with; by default the first
    variant: str = ""  # in the runs' names, to keep them apart from another study's in one workdir
    # Named sets of settings, each of which gets runs of its own. They are ranked on validation.
    methods: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    sweep: Sweep | None = None


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    keys: Mapping[str, Any]  # the model, the dataset and whatever else is varied
    config: ConfigDict
    swept: Settings = dataclasses.field(default_factory=dict)  # the settings that a sweep tries, or chose
    is_trial: bool = False
    waits: bool = False  # for its sweep, without whose choice it cannot start

    @property
    def row(self) -> Keys:
        return tuple(self.keys.items())


def scopes(keys: Settings) -> list[str]:
    """Returns the names under which a row can have settings of its own. A later one overrides an earlier."""
    others = [str(value) for key, value in keys.items() if key not in NAMING_KEYS]
    return [keys["data.name"], keys["model.name"], *others]


def runs(study: Study, chosen: Mapping[Keys, Settings] | None = None) -> list[Run]:
    """Lists the runs a seed at a time, so that a study cut short has every row. Refuses any that cannot work.

    `chosen` has what the sweep has chosen so far, by row.
    """
    _check(study)
    made = []
    for seed, row in itertools.product(study.seeds, _rows(study)):
        candidates = _candidates(study, row)
        if row.row in (chosen or {}) or not candidates[1:]:
            made.append(_run(row, seed, (chosen or {}).get(row.row, candidates[0])))
        else:
            waiting = _run(row, seed, candidates[0])
            made.append(dataclasses.replace(waiting, name=f"{row.name}_unchosen_seed{seed}", swept={}, waits=True))
    _check_distinct(made)
    models = [run.config.model.name for run in made]
    if study.baseline and study.baseline not in models:
        raise InputError(f"baseline cannot be {study.baseline!r}. {suggest(study.baseline, dict.fromkeys(models))}")
    return made


def trials(study: Study) -> list[Run]:
    """Lists the sweep's runs. A row with nothing to choose between has none."""
    _check(study)
    if not study.sweep:
        return []
    made = []
    for row in _rows(study):
        candidates = _candidates(study, row)
        if candidates[1:]:
            made += [_run(row, seed, each, is_trial=True) for each in candidates for seed in study.sweep.seeds]
    _check_distinct(made)
    return made


def _rows(study: Study) -> list[Run]:
    """Returns a run for each row of the tables. It has no seed yet, nor any of the sweep's settings."""
    choices = itertools.product(_combinations(study.vary), study.methods or [""])
    return [_row(study, varied, method) for varied, method in choices]


def _combinations(lists: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [flatten(dict(zip(lists, values, strict=True))) for values in itertools.product(*lists.values())]


def _row(study: Study, varied: dict[str, Any], method: str) -> Run:
    chosen = {**study.settings, **varied}
    if isinstance(study.base, ConfigDict):
        config = copy.deepcopy(study.base)
    elif all(key in chosen for key in NAMING_KEYS):
        config = study.base(*(chosen[key] for key in NAMING_KEYS))
    else:
        raise InputError("The study needs model.name and data.name in `vary` or `settings`, or a config as its `base`.")
    update(config, study.settings)
    unvaried = flatten(config)
    update(config, varied)
    model = config.model.name
    dataset = config.data.name
    keys = {"model.name": model, "data.name": dataset} | varied | ({METHOD: method} if method else {})
    for scope in scopes(keys):
        if clash := sorted(set(study.scoped.get(scope, ())) & {*varied, *NAMING_KEYS, "seed"}):
            raise InputError(f"{scope}.{clash[0]} is set, but {clash[0]} tells the study's runs apart. Remove it.")
        update(config, study.scoped.get(scope, {}))
    if clash := sorted(study.methods.get(method, {}).keys() & {*chosen, *NAMING_KEYS, "seed"}):
        raise InputError(f"{clash[0]} is set for the whole study, but is part of the method {method}. Remove one.")
    update(config, study.methods.get(method, {}))

    # A value that the base has anyway is not named, so that studies can share that run.
    others = {key: value for key, value in varied.items() if key not in NAMING_KEYS and value != unvaried[key]}
    name = "_".join(filter(None, [_slug(model), _slug(dataset), study.variant, method, *_named(others)]))
    return Run(name, keys, config)


def keys_set_by(study: Study, run: Run) -> set[str]:
    scoped = [study.scoped.get(scope, {}) for scope in scopes(run.keys)]
    method = study.methods.get(run.keys.get(METHOD, ""), {})
    return set().union(study.settings, study.vary, method, run.swept, *scoped)


def _candidates(study: Study, row: Run) -> Sequence[Settings]:
    """Returns the combinations in the row's grid. With no grid, there is one, which sets nothing."""
    grid = study.sweep.grid_for(row.keys) if study.sweep else {}
    if clash := sorted(grid.keys() & {*keys_set_by(study, row), *NAMING_KEYS, "seed"}):
        raise InputError(
            f"The sweep chooses {clash[0]}, which is also set or varied. To change its grid, write "
            f"--config.sweep.{clash[0]}=A,B,C."
        )
    return _combinations(grid)


def _run(row: Run, seed: int, swept: Settings, is_trial: bool = False) -> Run:
    config = copy.deepcopy(row.config)
    update(config, {**swept, "seed": seed})
    validate(config)
    if is_trial:  # After `validate`, so that it trains on the very images that the winner will.
        update(config, ON_VALIDATION)
    model = config.model.name
    if model in zoo.MODELS:  # Any other is looked up only when the study is to train.
        zoo.check_image_size(zoo.MODELS[model].network, model, config.data.image_size)
    elif "/" not in model:
        naming.spec(model)
    name = "_".join([row.name, *_named(swept), *(["trial"] if is_trial else []), f"seed{seed}"])
    return Run(name, row.keys, config.lock(), swept, is_trial)


def _named(settings: Settings) -> list[str]:
    return [f"{key}={_slug(value)}" for key, value in settings.items()]


def _check_distinct(made: Sequence[Run]) -> None:
    if len({run.name.lower() for run in made}) < len(made):
        raise InputError("The study lists a seed or a value twice. List each once.")


def _slug(value: Any) -> str:
    text = str(value)
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,32}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', text)[-24:]}-{files.digest(text)[:6]}"


def _check(study: Study) -> None:
    _check_lists({**study.vary, "seeds": study.seeds})
    if "seed" in (*study.vary, *study.settings):
        raise InputError("A study's seeds go in `seeds`, as in --config.seeds=0,1,2.")
    _check_keys(study.vary)
    for_each_row = len(study.seeds)
    if study.sweep:
        _check_sweep(study.sweep, study.seeds)
        longest: dict[str, int] = {}
        for grid in (study.sweep.grid, *study.sweep.scoped.values()):
            longest |= {key: max(len(values), longest.get(key, 0)) for key, values in grid.items()}
        for_each_row += len(study.sweep.seeds) * math.prod(longest.values())
    if (count := for_each_row * len(study.methods or [1]) * math.prod(map(len, study.vary.values()))) > MAX_RUNS:
        raise InputError(f"The study has {count:,} runs, over the limit of {MAX_RUNS:,}. Vary less.")

    if study.methods and len(study.vary.get("data.name", "1")) > 1:
        raise InputError("Methods are ranked on one dataset. Name one as data.name.")

    names = [view.name for view in study.tables]
    for name in filter(None, [*names, study.variant, *study.methods]):
        if not re.fullmatch(FILE_NAME, name) or names.count(name) > 1:
            raise InputError(f"{name!r} goes in file names. Use letters, digits, _ and -, and each name once.")
    for view in study.tables:
        if view.over and view.over not in (axes := [*AXES, *study.vary]):
            raise InputError(f"The table {view.name} cannot be over {view.over!r}. {suggest(view.over, axes)}")
        allowed = [name for name, metric in METRICS.items() if metric.works_over(view.over)]
        for name in view.metrics or [""]:
            if name not in allowed:
                raise InputError(f"The table {view.name} cannot show {name!r}. {suggest(name, allowed)}")


def _check_sweep(sweep: Sweep, reported_seeds: Sequence[int]) -> None:
    _check_lists({"sweep.seeds": sweep.seeds})
    if shared := sorted({*sweep.seeds} & {*reported_seeds}):
        raise InputError(f"Seed {shared[0]} is both the sweep's and the study's. The winner needs fresh seeds.")
    if sweep.by not in CRITERIA:
        raise InputError(f"A sweep cannot choose by {sweep.by!r}. {suggest(sweep.by, CRITERIA)}")
    for grid in (sweep.grid, *sweep.scoped.values()):
        _check_lists(grid)
        _check_keys(grid)
        for key in grid:
            if key == "data.source" or key.removeprefix("data.") in READER_OPTIONS:
                raise InputError(f"A sweep cannot choose {key}: its trials would not have one validation split.")


def _check_lists(lists: Mapping[str, Any]) -> None:
    for key, values in lists.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"The study's {key} is {values!r}, but must be a list of one value or more.")


def _check_keys(keys: Iterable[str]) -> None:
    for key in keys:
        check_key(key)
        if key in EVALUATION_KEYS:
            raise InputError(f"Varying {key} would train the same model again. Set it once, or use `vitspur eval`.")
