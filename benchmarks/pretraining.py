"""Does pretraining on more data help? ViT-S and DeiT-S are one network, pretrained on ImageNet-21k and on 1k.

    vitspur study --config=benchmarks/pretraining.py --config.data.source=DIR --config.data.pairs=DIR

The recipe is cut down so that two cores finish it within 90 minutes.
"""

from vitspur.study import Study, View


def get_config() -> Study:
    return Study(
        title="ImageNet-21k against ImageNet-1k",
        vary={"model.name": ["vit_s16", "deit_s16"], "data.name": ["waterbirds"]},
        settings={
            "model.dropout": 0.0,
            "model.head_init": "zeros",
            "data.image_size": 176,
            "train.steps": 100,
            "train.warmup_steps": 10,
            "train.batch_size": 32,
            "train.learning_rate": 0.005,
            "eval.attention_distances": (2, 4),
            "eval.analyses": ("consistency", "masked_attention"),
        },
        variant="pretraining",
        tables=[
            View("pretraining", "Accuracy and consistency", ("average", "worst_group", "consistency")),
            View(
                "pretraining_masked",
                "Attention held to a distance",
                ("average", "worst_group", "consistency"),
                "distance",
            ),
        ],
    )
