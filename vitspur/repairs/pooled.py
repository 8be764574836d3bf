"""These repairs fit a ridge regression on training and validation together. They differ in groups and in copies."""

from collections.abc import Callable, Sequence

from vitspur.repairs.base import Fitted, Repair, RepairInputs
from vitspur.repairs.evidence import ALL_KINDS, Kind
from vitspur.repairs.pool import Recipe


class Pooled(Repair):
    splits = ("val", "train")

    def __init__(
        self, name: str, how: str, recipe: Callable[[RepairInputs], Recipe], evidence: Sequence[Kind] = ()
    ) -> None:
        self.name = name
        self.evidence = evidence
        self.needs_groups = not evidence
        self._how = how
        self._recipe = recipe

    def fit(self, inputs: RepairInputs) -> Fitted | None:
        recipe = self._recipe(inputs)
        if not (recipe.grouping or recipe.copies):
            return None
        pool = inputs.pool
        head, settings = pool.fit(recipe)
        logits = pool.held_out(recipe)
        return Fitted(
            head,
            settings,
            method=f"Ridge regression, fitted on the training and validation splits, {self._how}. "
            "Validation is no longer held out.",
            fitted_on="train and val",
            attribute_from=["train", "val"] if self.needs_groups else [],
            val_predictions=logits[pool.is_original & ~pool.of_training].argmax(axis=1),
            pool_logits=logits,
            saw_training=False,
        )


SWAP = Pooled(
    "swap",
    "and on copies with another class's background",
    lambda inputs: Recipe(copies=inputs.evidence.swapped),
    evidence=["swap"],
)
TRANSPLANT = Pooled(
    "transplant",
    "and on copies with the cues that were shown to be shortcuts moved",
    lambda inputs: Recipe(copies=inputs.evidence.transplanted),
    evidence=["transplant"],
)
WORDS = Pooled(
    "words",
    "with the model-labelled groups that words give weighing the same",
    lambda inputs: Recipe(inputs.evidence.by_words),
    evidence=["words"],
)
XRM = Pooled(
    "xrm",
    "with XRM's model-labelled groups weighing the same",
    lambda inputs: Recipe(inputs.evidence.by_xrm),
    evidence=["xrm"],
)
COMBINED = Pooled(
    "combined",
    "and on all the edited copies, with the model-labelled groups weighing the same",
    lambda inputs: Recipe(inputs.evidence.by_words or inputs.evidence.by_xrm, inputs.evidence.copies),
    evidence=ALL_KINDS,
)
RIDGE_ALL = Pooled("ridge_all", "with the given groups weighing the same", lambda inputs: Recipe(inputs.given))
