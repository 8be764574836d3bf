"""`--config=FILE --config.a.b=V` becomes a Study."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from vitspur import config_files
from vitspur.commands import config_flags
from vitspur.config import defaults
from vitspur.data.readers import READERS
from vitspur.errors import InputError, suggest
from vitspur.models.zoo import MODELS
from vitspur.study.spec import NAMING_KEYS, Study, Sweep


def load(name: str, overrides: Mapping[str, str]) -> Study:
    """Returns the study with its overrides. A run's config counts as a study of its seeds."""
    shipped = config_files.shipped_configs("studies")
    one_run = name in config_files.shipped_configs()
    study = config_files.get_config(config_files.find(name, config_files.shipped_configs() if one_run else shipped))
    if isinstance(study, ConfigDict):
        study = Study(title=name, base=study)
    if not isinstance(study, Study):
        raise InputError(f"--config: {name} must define get_config(), returning a vitspur.study.Study.")
    for key, text in overrides.items():
        study = _override(study, key, text)
    return study


def _override(study: Study, key: str, text: str) -> Study:
    scope, _, rest = key.partition(".")
    if key == "seeds":
        return dataclasses.replace(study, seeds=_seeds(key, text))
    if scope == "sweep":
        return dataclasses.replace(study, sweep=_override_sweep(study.sweep or Sweep(), _scopes(study), rest, text))
    if key == "methods":
        for method in (names := config_flags.split(text)):
            if method not in study.methods:
                raise InputError(f"The study has no method {method!r}. {suggest(method, study.methods)}")
        return dataclasses.replace(study, methods={method: study.methods[method] for method in names})
    if key == "baseline":
        return dataclasses.replace(study, baseline=text)
    if key in study.vary or key in NAMING_KEYS:
        return dataclasses.replace(study, vary={**study.vary, key: _values(key, text)})
    if scope in _scopes(study):
        settings = {**study.scoped.get(scope, {}), rest: config_flags.parse(rest, text)}
        return dataclasses.replace(study, scoped={**study.scoped, scope: settings})
    return dataclasses.replace(study, settings={**study.settings, key: config_flags.parse(key, text)})


def _override_sweep(sweep: Sweep, scopes: set[str], key: str, text: str) -> Sweep:
    scope, _, rest = key.partition(".")
    if key == "seeds":
        return dataclasses.replace(sweep, seeds=_seeds("sweep.seeds", text))
    if key == "by":
        return dataclasses.replace(sweep, by=text)
    if scope in scopes:
        grid = {**sweep.scoped.get(scope, {}), rest: _values(rest, text)}
        return dataclasses.replace(sweep, scoped={**sweep.scoped, scope: grid})
    scoped = {name: {other: grid[other] for other in grid if other != key} for name, grid in sweep.scoped.items()}
    return dataclasses.replace(sweep, grid={**sweep.grid, key: _values(key, text)}, scoped=scoped)


def _scopes(study: Study) -> set[str]:
    """Returns the words that can stand before a key, to set it for some runs only."""
    varied = {value for values in study.vary.values() for value in values if isinstance(value, str)}
    return {*READERS, *MODELS, *study.methods, *varied} - set(defaults())


def _seeds(key: str, text: str) -> list[int]:
    return [config_flags.parse_as(key, item, 0) for item in config_flags.split(text)]


def _values(key: str, text: str) -> list[Any]:
    return [config_flags.parse(key, item) for item in config_flags.split(text)]
