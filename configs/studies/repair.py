"""Every remedy on one dataset, with a frozen DINOv2-S. For your own: `--config.data.name=table` and its source."""

from vitspur.configs.own_data import get_config as own_data

from vitspur.study import Study


def get_config() -> Study:
    return Study(
        title="Which repair works best?",
        base=own_data(),
        settings={"data.name": "waterbirds", "train.frozen": True, "eval.analyses": (), "eval.slices": "off"},
        methods={
            "erm": {"refit.method": "best"},
            "erm_withheld": {"refit.method": "afr"},
            "group_dro": {"train.loss": "group_dro", "train.sampler": "group_balanced"},
            "group_balanced": {"train.sampler": "group_balanced"},
            "group_subsampled": {"train.sampler": "group_subsampled"},
            "group_weighted": {"train.loss": "group_weighted"},
            "group_logit_adjusted": {"train.loss": "group_logit_adjusted"},
            "jtt": {"train.sampler": "jtt"},
            "class_balanced": {"train.sampler": "class_balanced"},
            "class_subsampled": {"train.sampler": "class_subsampled"},
            "class_weighted": {"train.loss": "class_weighted"},
            "class_logit_adjusted": {"train.loss": "class_logit_adjusted"},
        },
        tables=(),
    )
