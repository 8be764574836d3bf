"""The paper's Table 3: the ImageNet-21k models on CelebA. Needs `--config.data.source`."""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="Table 3: CelebA",
        vary={"model.name": IMAGENET_21K, "data.name": ["celeba"]},
        settings={"eval.splits": ("train", "val", "test")},
        tables=[
            View(
                "table3",
                "Accuracy on CelebA",
                ("train_average", "train_worst_group", "average", "worst_group"),
                paper=True,
            )
        ],
    )
