"""`vitspur eval` starts from the settings that a run stored, and may change only those of its evaluation."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from vitspur.config import EVALUATION_KEYS, check_key, defaults, flatten, update, validate
from vitspur.errors import InputError
from vitspur.results.kept import Kept
from vitspur.results.run_folder import RunFolder

CHANGEABLE = (*EVALUATION_KEYS, "data.source", "data.image_folder", "train.micro_batch_size", "eval.batch_size")
# The run keeps the groups and the splits that it was trained with, so these keys change its verdict alone.
IN_EVALUATION = {"data.attribute_column": "eval.attributes", "data.unit_column": "eval.unit_column"}


def merged_config(folder: RunFolder, changes: Mapping[str, Any]) -> ConfigDict:
    """Returns the settings of the run's last evaluation, with `changes`. Lists grow, so that nothing is lost."""
    config = defaults()
    stored, _ = folder.finished()
    known = flatten(config).keys() - Kept.of(stored).unset
    earlier = {key: value for key, value in flatten(stored).items() if key in known}
    earlier |= flatten(folder.stored_evaluation()["settings"])
    update(config, earlier)
    for given_key, value in changes.items():
        key = IN_EVALUATION.get(given_key, given_key)
        check_key(key)
        if key not in CHANGEABLE and value != flatten(config)[key]:
            others = [name for name in (*CHANGEABLE, *IN_EVALUATION) if not name.startswith("eval.")]
            raise InputError(
                f"{key} was {flatten(config)[key]!r} in training, and eval cannot change it. It takes the eval. keys, "
                f"{', '.join(others)}."
            )
        merged = tuple(dict.fromkeys((*earlier.get(key, ()), *value))) if isinstance(value, tuple) else value
        update(config, {key: merged})
    if config.refit.method == "afr" and not config.data.holdout:
        raise InputError(
            "refit.method=afr needs training images that the model has not seen, and this run withheld none. "
            "Train again with --config.refit.method=afr, or take a method that needs none, such as ridge_class."
        )
    if config.refit.method == "none" and "refit.groups" not in changes:
        config.refit.groups = ""
    validate(config)
    return config
