"""The paper's Figure 8: consistency on recoloured digits."""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="Figure 8: consistency on ColorMNIST",
        vary={"model.name": IMAGENET_21K, "data.name": ["cmnist"]},
        tables=[
            View(
                "figure8",
                "Recoloured digits",
                ("consistency_random", "consistency_bw", "accuracy_random", "accuracy_bw"),
                paper=True,
            )
        ],
    )
