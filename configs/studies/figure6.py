"""The paper's Figure 6: all examples and the minority, epoch by epoch."""

from vitspur.study import Study, View

METRICS = (
    "train_loss",
    "train_minority_loss",
    "test_loss",
    "test_minority_loss",
    "train_accuracy",
    "train_minority_accuracy",
    "test_accuracy",
    "test_minority_accuracy",
)


def get_config() -> Study:
    return Study(
        title="Figure 6: longer fine-tuning",
        vary={"model.name": ["vit_s16"], "data.name": ["waterbirds"]},
        settings={"train.epoch_curves": True},
        variant="epochs",
        tables=[View("figure6", "Loss and accuracy by epoch", METRICS, "epoch", paper=True)],
    )
