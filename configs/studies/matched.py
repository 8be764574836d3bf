"""ViT against BiT with one image size, crop, head and checkpoint rule. The paper's recipes differ in all four.

Each family keeps its own learning rate, schedule, steps, clipping and dropout.
"""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="ViT against BiT, matched",
        vary={"model.name": IMAGENET_21K, "data.name": ["waterbirds"]},
        settings={
            "data.image_size": 384,
            "data.augmentation": "random_resized_crop",
            "model.head_init": "zeros",
            "train.select": "last",
        },
        variant="matched",
        tables=[View("matched", "One size, crop, head and checkpoint rule", ("average", "worst_group", "consistency"))],
    )
