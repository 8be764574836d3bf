"""A run goes on with the settings that it began with, where a default has changed since its release."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from vitspur.config import began_before_0_4, flatten, update
from vitspur.configs.common import figure_4_distances

log = logging.getLogger(__name__)

TEST_COLOURS = "data.test_colours"
DISTANCES = "eval.attention_distances"


def in_todays_terms(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's `config.json`. Earlier releases stored four test colours for every dataset, or no key."""
    if not began_before_0_4(stored):
        return stored
    data = stored["data"]
    colours = data.get("test_colours", "all") if data["name"] == "cmnist" else "paper"
    return stored | {"data": data | {"test_colours": colours}}


def own_settings(stored: Mapping[str, Any] | None, config: ConfigDict, given: Collection[str]) -> dict[str, Any]:
    """Returns the `stored` run's values for the keys at which `config` has only a newer default.

    `given` has the keys that the user set. Those stand, and so are refused if the run had other values.
    """
    if stored is None or not began_before_0_4(stored):
        return {}
    then = flatten(stored)
    now = flatten(config)
    defaults = {TEST_COLOURS: "paper", DISTANCES: figure_4_distances(config.data.image_size)}
    return {
        key: then[key]
        for key, default in defaults.items()
        if key in then and key not in given and now[key] == default != then[key]
    }


def keep(stored: Mapping[str, Any] | None, config: ConfigDict, given: Collection[str]) -> None:
    """Puts the run's own settings into `config`, and says so."""
    settings = own_settings(stored, config, given)
    update(config, settings)
    for key, value in settings.items():
        log.info("An earlier release began this run, so it keeps its %s=%s.", key, value)
