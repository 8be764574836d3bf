"""An audit takes the keys of `own_data` that say how to read and examine, and has a short name for the common ones."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vitspur.audits.request import Request
from vitspur.config import ANALYSIS_OPTIONS, INTERVENTIONS, READER_OPTIONS, check_key, flatten, update, validate
from vitspur.configs import own_data
from vitspur.data import readers
from vitspur.data.datasets import recognising
from vitspur.data.formats import tables
from vitspur.errors import InputError

log = logging.getLogger(__name__)

BACKBONE = ("model.name", "model.weights", "data.image_size")
NOT_HERE = ("data.val_share", "data.test_share", "eval.attributes", "eval.unit_column", "refit.method", "refit.groups")
KEYS = [
    key
    for key in ("seed", "precision", "data.name", *(f"data.{name}" for name in READER_OPTIONS), *ANALYSIS_OPTIONS)
    if key not in NOT_HERE
] + ["eval.batch_size", "data.bit_depth", "refit.sample"]
WATERBIRDS_COLUMNS = ("img_filename", "y", "split", "place")


def config_for(data: str, changes: Mapping[str, Any], fits_a_head: bool) -> ConfigDict:
    config = own_data.get_config()
    config.precision = "float32"
    config.eval.splits = ("test",)
    config.data.source = data
    config.eval.interventions = INTERVENTIONS
    for key in changes:
        check_key(key)
        if key in BACKBONE and not fits_a_head:
            raise InputError(f"{key} picks the backbone of an audit without a model. Leave it out, or the model.")
        if key not in (*KEYS, *BACKBONE):
            raise InputError(f"{key} has no effect on an audit. Leave it out.")
    options = [name for name in ("name", *READER_OPTIONS) if f"data.{name}" in changes]
    if not options and _is_waterbirds(data):
        log.info("Reading %s as Waterbirds.", data)
        config.data.name = "waterbirds"
    elif (name := recognising.name_of(data)) and readers.takes(name, options):
        log.info("Reading %s as data.name=%s.", data, name)
        config.data.name = name
    update(config, changes)
    validate(config)
    return config


def shown(config: ConfigDict, fits_a_head: bool) -> dict[str, Any]:
    """Returns the settings that had a say."""
    keys = {"data.source", *KEYS}
    if fits_a_head:
        keys.update(BACKBONE)
    return {key: value for key, value in flatten(config).items() if key in keys}


def inputs(request: Request, config: ConfigDict) -> list[str]:
    """Returns the paths that the audit reads, and so must not replace."""
    data = config.data
    return [request.data, request.predictions, request.model_path, request.review, data.pairs, data.ood, data.masks]


def _is_waterbirds(data: str) -> bool:
    path = Path(data).expanduser()
    table = path if path.is_file() else path / "metadata.csv"
    return tables.is_table(table) and tables.has_columns(table, WATERBIRDS_COLUMNS)
