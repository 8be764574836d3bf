"""The paper's Table 6: what pretraining does on CelebA. Needs `--config.data.source`."""

from vitspur.study import Study, View
from vitspur.study.paper import ALL_MODELS


def get_config() -> Study:
    return Study(
        title="Table 6: pretraining, on CelebA",
        vary={"model.name": ALL_MODELS, "data.name": ["celeba"]},
        tables=[View("table6", "Pretraining and CelebA", paper=True)],
    )
