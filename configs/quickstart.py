"""A real ViT-B/16 picks up a shortcut and has it repaired, in minutes: digits whose colour gives the class away."""

from ml_collections import ConfigDict

from vitspur.config import defaults, set_schedule


def get_config() -> ConfigDict:
    config = defaults()
    config.model.name = "vit_b16"
    config.model.weights = "google/vit-base-patch16-224"
    config.data.name = "digits"
    config.data.image_size = 48
    config.data.augmentation = "none"  # A small crop of an 8 x 8 digit would leave nothing to learn but its colour.
    config.train.batch_size = 32
    config.train.learning_rate = 0.01
    config.train.eval_every = 10
    config.train.micro_batch_size = 32  # It fits anywhere, and estimating that takes seconds.
    config.train.checkpoint_every = 0
    config.eval.recolourings = 1  # A sample of the 20, which the report says.
    config.eval.attention_distances = (1,)  # On a grid of 3 x 3, distance 2 would hide nothing.
    config.refit.method = "ridge"
    set_schedule(config, steps=50, warmup_steps=5)
    return config
