"""`train.epoch_curves`: loss and accuracy on the training and test splits after every epoch."""

from typing import Any

from vitspur.analysis import minority
from vitspur.data.records import labels_and_attributes
from vitspur.report.history import History
from vitspur.run.data import groups_of
from vitspur.run.evaluation import Scorer
from vitspur.training.steps import TrainState

SPLITS = ("train", "test")
TAG = "epoch/number"


def completed(step: int, batch_size: int, training_images: int) -> int:
    """The epoch that this step completes, else 0."""
    before, after = (steps * batch_size // training_images for steps in (step - 1, step))
    return after if after > before else 0


def scalars(epoch: int, evaluator: Scorer, state: TrainState) -> dict[str, float]:
    dataset, found = evaluator.dataset, {TAG: float(epoch)}
    for split in SPLITS:
        labels, attributes = labels_and_attributes(dataset.records(split))
        logits = evaluator(state, split).logits
        measured = minority.loss_and_accuracy(logits, labels, attributes, groups_of(dataset.source))
        found |= {f"epoch/{split}_{name}": value for name, value in measured.items()}
    return found


def from_history(history: History) -> list[dict[str, Any]]:
    """As `results.json` has them."""
    return [
        {"epoch": int(logged[TAG]), "step": entry["step"]}
        | {split: {name: logged.get(f"epoch/{split}_{name}") for name in minority.MEASURES} for split in SPLITS}
        for entry in history
        if TAG in (logged := entry["scalars"])
    ]
