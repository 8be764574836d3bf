"""Your own images: `--config.data.source=` a CSV with `path,label[,attribute][,split]`, or a folder for each class.

Plain fine-tuning, so that the first result shows whatever shortcut the data has.
"""

from ml_collections import ConfigDict, FieldReference

from vitspur.config import defaults, set_schedule


def get_config() -> ConfigDict:
    """Returns a short and mild recipe, for a few thousand images on a laptop."""
    config = defaults()
    config.model.name = "dinov2_s14"
    config.data.name = "table"
    config.data.image_size = 224  # Patches of 14 and of 16 px both divide it.
    config.data.augmentation = "random_crop"  # A small object stays in the picture.
    config.train.batch_size = 32
    # Ten times as much for a head alone, which would else stay underfitted.
    config.train.learning_rate = 0.001 * (1 + FieldReference(9.0) * config.train.get_ref("frozen"))
    config.train.eval_every = 100
    config.train.checkpoint_every = 50
    set_schedule(config, steps=300, warmup_steps=30)
    return config
