"""Your own images: `--config.data.source=` a CSV with `path,label[,attribute][,split]`, or a folder for each class.

Plain fine-tuning, so that the first result shows whatever shortcut the data has.
"""

from ml_collections import ConfigDict

from vitspur.config import defaults, derive, set_schedule

RATES = {"adamw": 1e-5, "sgd": 0.001}
RATE_OF_A_HEAD = 0.01  # With less, a head alone would stay underfitted.


def get_config() -> ConfigDict:
    """Returns a short and mild recipe, for a few thousand images on a laptop."""
    config = defaults()
    config.model.name = "dinov2_s14"
    config.data.name = "table"
    config.data.image_size = 224  # Patches of 14 and of 16 px both divide it.
    config.data.augmentation = "random_crop"  # A small object stays in the picture.
    config.train.batch_size = 32
    # In a fine-tune, AdamW depends less on its rate: see docs/results.md.
    derive(config, "train.optimizer", lambda frozen: "sgd" if frozen else "adamw", "train.frozen")
    derive(config, "train.learning_rate", _rate, "train.optimizer", "train.frozen")
    config.train.eval_every = 100
    config.train.checkpoint_every = 50
    set_schedule(config, steps=300, warmup_steps=30)
    return config


def _rate(optimizer: str, frozen: bool) -> float:
    return RATE_OF_A_HEAD if frozen else RATES.get(optimizer, 0.0)  # `validate` names an unknown optimiser.
