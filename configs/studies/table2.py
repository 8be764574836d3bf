"""The paper's Table 2: the ImageNet-21k models on Waterbirds."""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="Table 2: Waterbirds",
        vary={"model.name": IMAGENET_21K, "data.name": ["waterbirds"]},
        settings={"eval.splits": ("train", "val", "test")},
        tables=[
            View(
                "table2",
                "Accuracy on Waterbirds",
                ("train_average", "train_worst_group", "average", "worst_group"),
                paper=True,
            )
        ],
    )
