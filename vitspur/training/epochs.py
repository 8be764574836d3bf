"""With `train.epoch_curves`, the history has loss and accuracy on the training and test splits after every epoch."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vitspur.display.figures import BLUE, ORANGE, legend, tidy
from vitspur.results.history import History
from vitspur.stats import minority

SPLITS = ("train", "test")
TAG = "epoch/number"


def completed(step: int, batch_size: int, training_images: int) -> int:
    """Returns the epoch that this step completes, else 0."""
    before, after = (steps * batch_size // training_images for steps in (step - 1, step))
    return after if after > before else 0


def from_history(history: History) -> list[dict[str, Any]]:
    """Returns the epochs' entries in `results.json`."""
    return [
        {"epoch": int(logged[TAG]), "step": entry["step"]}
        | {split: {name: logged.get(f"epoch/{split}_{name}") for name in minority.MEASURES} for split in SPLITS}
        for entry in history
        if TAG in (logged := entry["scalars"])
    ]


def plot(measured: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    labels = {}
    panels = figure.subplots(1, 2)
    for axes, measure in zip(panels, ("loss", "accuracy"), strict=True):
        for split, colour in (("train", BLUE), ("test", ORANGE)):
            for prefix, whose, style in (("", "all", "-"), ("minority_", "minority", "--")):
                values = [epoch[split][prefix + measure] for epoch in measured]
                if None not in values:
                    numbers = [epoch["epoch"] for epoch in measured]
                    marker = "." if len(values) < 20 else ""
                    labels[f"{split}, {whose}"] = axes.plot(numbers, values, style + marker, color=colour)[0]
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        tidy(axes)
    panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, labels.values(), labels)
    return figure
