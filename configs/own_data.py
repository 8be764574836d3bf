"""Your own images: `--config.data.source=` a CSV with `path,label[,attribute][,split]`, or a folder for each class.

Plain fine-tuning, so that the first result shows whatever shortcut the data offers.
"""

from ml_collections import ConfigDict

from vitspur.config import own_data_recipe


def get_config() -> ConfigDict:
    return own_data_recipe()
