"""Is a ViT more robust than a CNN of its size and pretraining, once each has a rate chosen on validation?

It is short and small, to fit two CPU cores. For a set in Waterbirds' layout: `--config.data.source=PATH`.
"""

from vitspur.config import defaults, set_schedule
from vitspur.study import Study, Sweep, View


def get_config() -> Study:
    base = defaults()
    base.data.name = "waterbirds"
    base.data.image_size = 128
    base.train.batch_size = 32
    base.train.eval_every = 0
    base.train.checkpoint_every = 0
    base.eval.analyses = ()
    base.eval.slices = "off"
    set_schedule(base, steps=100, warmup_steps=10)
    return Study(
        title="ViT against ConvNeXt",
        base=base,
        vary={"model.name": ["vit_s16", "convnext_t"], "train.optimizer": ["sgd", "adamw"]},
        scoped={"adamw": {"train.weight_decay": 0.05}},
        sweep=Sweep(
            scoped={
                "sgd": {"train.learning_rate": [0.003, 0.01, 0.03]},
                "adamw": {"train.learning_rate": [3e-5, 1e-4, 3e-4]},
            }
        ),
        variant="fair",
        tables=[View("fair", "Test accuracy, with each rate chosen on validation")],
    )
