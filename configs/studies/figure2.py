"""The paper's Figure 2: consistency on Waterbirds. Needs `--config.data.pairs`."""

from vitspur.study import Study, View
from vitspur.study.paper import IMAGENET_21K


def get_config() -> Study:
    return Study(
        title="Figure 2: consistency on Waterbirds",
        vary={"model.name": IMAGENET_21K, "data.name": ["waterbirds"]},
        tables=[
            View(
                "figure2",
                "The same bird on land and on water",
                ("consistency", "consistency_test_only", "consistency_conditional", "consistency_agreement"),
                paper=True,
            )
        ],
    )
