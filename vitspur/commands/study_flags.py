"""`--config=FILE --config.a.b=V` becomes a Study."""

import dataclasses
from collections.abc import Mapping

from ml_collections import ConfigDict

from vitspur.commands import config_flags
from vitspur.data.readers import READERS
from vitspur.errors import InputError, suggest
from vitspur.models.zoo import MODELS
from vitspur.study.spec import NAMING_KEYS, Study


def load(name: str, overrides: Mapping[str, str]) -> Study:
    """Returns the study with its overrides. A run's config counts as a study of its seeds."""
    shipped = config_flags.shipped_configs("studies")
    one_run = name in config_flags.shipped_configs()
    study = config_flags.get_config(config_flags.find(name, config_flags.shipped_configs() if one_run else shipped))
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
        return dataclasses.replace(
            study, seeds=[config_flags.parse_as(key, item, 0) for item in config_flags.split(text)]
        )
    if key == "methods":
        for method in (names := config_flags.split(text)):
            if method not in study.methods:
                raise InputError(f"The study has no method {method!r}. {suggest(method, study.methods)}")
        return dataclasses.replace(study, methods={method: study.methods[method] for method in names})
    if key == "baseline":
        return dataclasses.replace(study, baseline=text)
    if key in study.vary or key in NAMING_KEYS:
        values = [config_flags.parse(key, item) for item in config_flags.split(text)]
        return dataclasses.replace(study, vary={**study.vary, key: values})
    if scope in READERS or scope in MODELS:
        settings = {**study.scoped.get(scope, {}), rest: config_flags.parse(rest, text)}
        return dataclasses.replace(study, scoped={**study.scoped, scope: settings})
    return dataclasses.replace(study, settings={**study.settings, key: config_flags.parse(key, text)})
