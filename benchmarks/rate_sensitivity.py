"""How much `own_data` depends on its learning rate, under SGD and under AdamW. No test image is read.

    vitspur study --config=benchmarks/rate_sensitivity.py --workdir=runs/rates \\
        --config.waterbirds.data.source=BIRDS --config.celeba.data.source=FACES --trials-only

It is shortened to fit two CPU cores. The figures are in `tables/rate_sensitivity_sweep.md`.
"""

from vitspur.configs import own_data
from vitspur.study import Study, Sweep


def get_config() -> Study:
    return Study(
        title="Dependence on the learning rate",
        base=own_data.get_config(),
        vary={"data.name": ["waterbirds", "celeba"], "train.optimizer": ["sgd", "adamw"]},
        settings={"data.image_size": 112, "train.steps": 100, "train.eval_every": 0, "train.checkpoint_every": 0},
        sweep=Sweep(
            scoped={
                "sgd": {"train.learning_rate": [1e-4, 1e-3, 1e-2]},
                "adamw": {"train.learning_rate": [1e-6, 1e-5, 1e-4]},
            }
        ),
    )
