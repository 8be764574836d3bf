"""These are the recipes of Ghosal, Ming and Li. Each `<model>_<dataset>.py` beside this file picks one."""

from ml_collections import ConfigDict

from vitspur.config import defaults, derive, set_schedule

PATCH_SIZE = 16
FIGURE_4_DISTANCES = (2, 4, 6, 8, 12, 16, 23)


def figure_4_distances(image_size: int) -> tuple[int, ...]:
    """Returns those of Figure 4's attention distances that fit the grid of patches: at 384 px, all of them."""
    return tuple(distance for distance in FIGURE_4_DISTANCES if distance < image_size // PATCH_SIZE)


def _distances_that_fit(image_size: object) -> tuple[int, ...]:
    return figure_4_distances(image_size) if isinstance(image_size, int) else ()  # `validate` names a bad size.


def vit_recipe(model: str, dataset: str) -> ConfigDict:
    """Returns the settings with which the paper fine-tunes a ViT or DeiT, by SGD with a momentum of 0.9."""
    config = defaults()
    config.model.name = model
    config.model.dropout = 0.1
    config.model.head_init = "uniform"
    config.model.gelu = "erf"  # They ran Google's weights through timm.

    config.data.name = dataset
    config.data.image_size = 224 if dataset == "cmnist" else 384
    config.data.augmentation = "random_resized_crop"

    config.train.batch_size = 512
    config.train.learning_rate = 0.03
    config.train.schedule = "cosine"
    config.train.clip_norm = 1.0
    config.train.select = "last"
    set_schedule(config, steps=2000 if model.endswith("_b16") else 1000, warmup_steps=500)

    if dataset in ("waterbirds", "celeba"):
        derive(config, "eval.attention_distances", _distances_that_fit, "data.image_size")
    return config


def bit_recipe(model: str, dataset: str) -> ConfigDict:
    """Returns the settings with which the paper fine-tunes a BiT, by SGD with a momentum of 0.9."""
    config = defaults()
    config.model.name = model
    config.model.dropout = 0.0
    config.model.head_init = "zeros"
    config.model.weight_epsilon = 1e-10  # That of Google's code; timm's copies of the weights would bring another.

    config.data.name = dataset
    precrop, config.data.image_size = (160, 128) if dataset == "cmnist" else (512, 480)
    config.data.augmentation = "random_crop"
    config.data.precrop_ratio = precrop / config.data.image_size

    config.train.batch_size = 512
    config.train.learning_rate = 0.003
    config.train.schedule = "staircase"
    config.train.clip_norm = 0.0
    config.train.select = "best_average"
    config.train.eval_every = 100
    set_schedule(config, steps=500, warmup_steps=100)
    return config


def paper_recipe(model: str, dataset: str) -> ConfigDict:
    return (bit_recipe if model.startswith("bit_") else vit_recipe)(model, dataset)
