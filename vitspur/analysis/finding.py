"""The finding says in a sentence what a table of group accuracies shows."""

import numpy as np

from vitspur.analysis.groups import Groups, SplitResult, only_prediction, wilson_interval


def finding(result: SplitResult, split: str, groups: Groups, attribute_name: str, model_labelled: bool = False) -> str:
    if only := only_prediction(result):
        return f"The model predicts {only} for every {split} image, so the table says nothing about a shortcut."

    worst = f"{result['worst_group_name']}, at {result['worst_group']:.1%}"
    if not any(groups.attributes):
        return f"The data has no attribute, so the table cannot show a shortcut; the worst class is {worst}."
    if model_labelled:  # Slices are where a model fails, so a gap between them proves nothing.
        return f"The attribute is model-labelled, so the table cannot prove a shortcut; the worst group is {worst}."

    shape = groups.train_counts.shape
    correct = np.reshape([group["correct"] for group in result["groups"].values()], shape)
    counts = np.reshape([group["count"] for group in result["groups"].values()], shape)
    usual = groups.affinity > 0

    # Within a class, so that a class which is merely harder is not taken for a shortcut.
    gaps = []
    for label, name in enumerate(groups.classes):
        sides = [
            (int(correct[label, side].sum()), int(counts[label, side].sum())) for side in (usual[label], ~usual[label])
        ]
        if all(count for _, count in sides):
            apart = wilson_interval(*sides[0])[0] > wilson_interval(*sides[1])[1]
            with_usual, without = (right / count for right, count in sides)
            gaps.append((apart, with_usual - without, name, with_usual, without))

    if not gaps:
        return (
            f"No class has {split} images both with and without the {attribute_name} that it favoured in training, "
            f"so the table cannot show a shortcut; the worst group is {worst}."
        )
    apart, _, name, with_usual, without = max(gaps)
    if apart:
        return (
            f"The model leans on the {attribute_name} as a shortcut: it gets {with_usual:.1%} of the {split} "
            f"images of class {name} right when the {attribute_name} is the one that the class usually had in "
            f"training, and {without:.1%} when it is not."
        )
    return (
        f"There is no clear sign that the model leans on the {attribute_name}: no class does better with its usual "
        f"{attribute_name} by more than the 95% intervals allow; the worst group is {worst}."
    )
