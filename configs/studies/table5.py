"""The paper's Table 5: spurious OOD detection.

Needs `--config.celeba.data.source`, and for Waterbirds `--config.waterbirds.data.ood`.
"""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="Table 5: spurious OOD detection",
        vary={"data.name": ["waterbirds", "celeba", "cmnist"], "model.name": IMAGENET_21K},
        tables=[View("table5", "Spurious OOD detection by the energy score", ("fpr95", "auroc"), paper=True)],
    )
