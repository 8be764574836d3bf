"""The paper's Figure 4: masked attention.

Needs `--config.celeba.data.source`, and for consistency `--config.waterbirds.data.pairs`.
"""

from vitspur.configs.common import FIGURE_4_DISTANCES

from vitspur.study import Study, View


def get_config() -> Study:
    return Study(
        title="Figure 4: masked attention",
        vary={"model.name": ["vit_b16"], "data.name": ["waterbirds", "celeba"]},
        settings={"eval.attention_distances": FIGURE_4_DISTANCES},
        tables=[
            View("figure4", "Attention held to a distance", ("worst_group", "consistency"), "distance", paper=True)
        ],
    )
