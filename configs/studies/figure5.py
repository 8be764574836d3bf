"""The paper's Figure 5: fewer images of the smallest group. Consistency needs `--config.data.pairs`."""

from vitspur.study import Study, View


def get_config() -> Study:
    return Study(
        title="Figure 5: data imbalance",
        vary={
            "model.name": ["vit_s16", "bit_m_r50x1"],
            "data.name": ["waterbirds"],
            "data.drop_minority": [0.0, 0.2, 0.4, 0.6, 0.8, 0.9],
        },
        tables=[
            View(
                "figure5", "The smallest training group, thinned", ("worst_group", "consistency"), "data.drop_minority"
            )
        ],
    )
