"""The paper's Table 4: what pretraining does on Waterbirds. Consistency needs `--config.data.pairs`."""

from vitspur.study import Study, View
from vitspur.study.paper import ALL_MODELS


def get_config() -> Study:
    return Study(
        title="Table 4: pretraining, on Waterbirds",
        vary={"model.name": ALL_MODELS, "data.name": ["waterbirds"]},
        tables=[View("table4", "Pretraining and Waterbirds", ("average", "worst_group", "consistency"), paper=True)],
    )
