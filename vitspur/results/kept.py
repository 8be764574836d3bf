"""A run goes on with the settings that it began with, even where a new run would get others."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from ml_collections import ConfigDict

from vitspur.config import flatten, update
from vitspur.configs.common import figure_4_distances
from vitspur.data.reading import AS_CONFIGURED, Reading

log = logging.getLogger(__name__)

TEST_COLOURS = "data.test_colours"
OPTIMIZER = "train.optimizer"


@dataclasses.dataclass(frozen=True)
class Kept:
    """Holds `kept` of a run's config. A run that this version began has none."""

    reading: Reading = AS_CONFIGURED
    lenient_weights: bool = False
    unset: Sequence[str] = ()  # keys for which the run has no wish
    other_defaults: Sequence[str] = ()  # keys that had another default when the run began

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> Self:
        if stored is None or "kept" not in stored:
            return cls()
        kept = stored["kept"]
        reading = Reading(kept["reading"], kept["lenient_data"])
        return cls(reading, kept["lenient_weights"], kept["unset"], kept["other_defaults"])


def own_settings(stored: Mapping[str, Any] | None, config: ConfigDict, given: Collection[str]) -> dict[str, Any]:
    """Returns the `stored` run's values for the keys at which `config` has only a newer default.

    `given` has the keys that the user set. Those stand, and so are refused if the run had other values.
    """
    then = flatten(stored or {})
    now = flatten(config)
    distances = figure_4_distances(config.data.image_size)
    defaults = {TEST_COLOURS: "paper", "eval.attention_distances": distances, OPTIMIZER: "adamw"}
    not_given = [key for key in Kept.of(stored).other_defaults if key not in given]
    return {key: then[key] for key in not_given if now[key] == defaults[key] != then[key]}


def keep(stored: Mapping[str, Any] | None, config: ConfigDict, given: Collection[str]) -> None:
    """Puts the run's own settings into `config`, and says so."""
    settings = own_settings(stored, config, given)
    update(config, settings)
    for key, value in settings.items():
        log.info("An earlier release began this run, so it keeps its %s=%s.", key, value)
