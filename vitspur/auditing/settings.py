"""An audit takes the keys of `own_data` that say how to read and examine, and has a short name for the common ones."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vitspur.config import ANALYSIS_OPTIONS, INTERVENTIONS, READER_OPTIONS, check_key, flatten, update, validate
from vitspur.configs import own_data
from vitspur.data.formats import tables
from vitspur.errors import InputError

log = logging.getLogger(__name__)

BACKBONE = ("model.name", "model.weights", "data.image_size")
NOT_HERE = ("data.val_share", "data.test_share", "eval.attributes", "eval.unit_column", "refit.method", "refit.groups")
KEYS = [
    key
    for key in ("seed", "precision", "data.name", *(f"data.{name}" for name in READER_OPTIONS), *ANALYSIS_OPTIONS)
    if key not in NOT_HERE
] + ["eval.batch_size", "data.bit_depth"]
WATERBIRDS_COLUMNS = ("img_filename", "y", "split", "place")


def config_for(data: str, changes: Mapping[str, Any], fits_a_head: bool) -> ConfigDict:
    config = own_data.get_config()
    config.precision, config.eval.splits, config.data.source = "float32", ("test",), data
    config.eval.interventions = INTERVENTIONS
    for key in changes:
        check_key(key)
        if key in BACKBONE and not fits_a_head:
            raise InputError(f"{key} picks the backbone of an audit without a model. Leave it out, or the model.")
        if key not in (*KEYS, *BACKBONE):
            raise InputError(f"{key} has no effect on an audit. Leave it out.")
    if not any(key.removeprefix("data.") in ("name", *READER_OPTIONS) for key in changes) and _is_waterbirds(data):
        log.info("Reading %s as Waterbirds.", data)
        config.data.name = "waterbirds"
    update(config, changes)
    validate(config)
    return config


def shown(config: ConfigDict, fits_a_head: bool) -> dict[str, Any]:
    """Returns the settings that had a say."""
    return {
        key: value for key, value in flatten(config).items() if key in ("data.source", *KEYS, *BACKBONE * fits_a_head)
    }


def _is_waterbirds(data: str) -> bool:
    path = Path(data).expanduser()
    table = path if path.is_file() else path / "metadata.csv"
    return tables.is_table(table) and tables.has_columns(table, WATERBIRDS_COLUMNS)
