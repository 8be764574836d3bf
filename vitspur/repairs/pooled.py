"""These repairs fit a ridge regression on training and validation together. They differ in weights and copies."""

from collections.abc import Callable, Sequence

from vitspur.repairs.base import Fitted, Repair, RepairInputs
from vitspur.repairs.evidence import USUAL_KINDS, Kind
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
        if not (recipe.grouping or recipe.copies) and recipe.weights is None:
            return None
        pool = inputs.pool
        head, settings = pool.fit(recipe)
        fold_heads = [(fold, pool.fit(recipe, fold, settings)[0]) for fold in pool.folds]
        splits = ["val"] if recipe.only_validation else ["train", "val"]
        where = "the validation split" if recipe.only_validation else "the training and validation splits"
        reads_attributes = (
            inputs.evidence.balance and inputs.evidence.balance.has_attributes and "cues" in self.evidence
        )
        return Fitted(
            head,
            settings,
            method=f"Ridge regression, fitted on {where}, {self._how}. Validation is no longer held out.",
            fitted_on=" and ".join(splits),
            attribute_from=["train", "val"] if self.needs_groups or reads_attributes else [],
            pool_logits=pool.held_out(head, fold_heads),
            fold_heads=fold_heads,
            saw_training=False,
            recipe=recipe,
        )


def _weights(inputs: RepairInputs) -> Recipe:
    balance = inputs.evidence.balance
    return Recipe(weights=balance.weights) if balance else Recipe()


def _groups(inputs: RepairInputs, only_validation: bool = False) -> Recipe:
    balance = inputs.evidence.balance
    return Recipe(balance.groups, only_validation=only_validation) if balance else Recipe()


def _combined(inputs: RepairInputs) -> Recipe:
    evidence = inputs.evidence
    return Recipe(evidence.balance.groups if evidence.balance else evidence.by_xrm, evidence.copies)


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
GRAFT = Pooled(
    "graft",
    "and on copies with the flagged patterns pasted in or erased",
    lambda inputs: Recipe(copies=inputs.evidence.grafted),
    evidence=["graft"],
)
WEIGHTS = Pooled("weights", "with overlap weights, under which no cue tells the class", _weights, evidence=["cues"])
GROUPS = Pooled(
    "groups",
    "with the images that go against the cues weighing as much as the others",
    _groups,
    evidence=["cues"],
)
GROUPS_VAL = Pooled(
    "groups_val",
    "with the images that go against the cues weighing as much as the others",
    lambda inputs: _groups(inputs, only_validation=True),
    evidence=["cues"],
)
COMBINED = Pooled(
    "combined",
    "and on all the edited copies, with the groups weighing the same",
    _combined,
    evidence=USUAL_KINDS,
)
RIDGE_ALL = Pooled("ridge_all", "with the given groups weighing the same", lambda inputs: Recipe(inputs.given))
