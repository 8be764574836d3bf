"""A model's card holds what its files, or its user, say of its outputs and of the images that it takes."""

import dataclasses
from pathlib import Path
from typing import Any

from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError
from vitspur.weights import stated

# Where exporters and training scripts put the classes.
NAME_KEYS = ("names", "class_names", "classes", "labels", "label_names", "id2label", "label2id", "class_to_idx")


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    runs: str  # how it is run, in words
    class_names: tuple[str, ...] | None = None  # None if it does not say even how many there are
    preprocessing: Preprocessing | None = None  # None if the model or its library does that itself
    outputs: str = ""  # "logits" or "probabilities", if that is known before it runs
    scores_key: str = ""  # of the scores among all that it returns, if the user has named it
    is_repeatable: bool = False  # whether it is known to be in evaluation mode
    has_names: bool = True  # False if its `class_names` only count its outputs
    has_one_output: bool = False  # It is then the logit or probability of the second of two classes.
    is_multi_label: bool = False  # Each output is then the logit or probability of a label, whatever the others are.
    bit_depth: int = 0  # of the 16-bit files that it was trained on, if it says


def with_config(card: Card, config: dict[str, Any], num_outputs: int, path: Path) -> Card:
    """Returns the card with what a config of transformers or timm says. `num_outputs` is 0 if it is not known."""
    if config.get("problem_type") not in (None, "single_label_classification", stated.MULTI_LABEL):
        raise InputError(f"{path} sets problem_type to {config['problem_type']!r}, and vitspur audits classifiers.")
    return dataclasses.replace(
        card,
        class_names=_stated_names(config, num_outputs, path) if num_outputs else None,
        has_names=bool(num_outputs) and are_names(stated.class_names(config)),
        has_one_output=num_outputs == 1,
        is_multi_label=config.get("problem_type") == stated.MULTI_LABEL and num_outputs != 1,
        bit_depth=stated.bit_depth(config, path),
    )


def with_users_names(card: Card, listed: str) -> Card:
    """Returns the card with the names of `--class-names`, if any, and with two classes if it has one output."""
    if listed:
        names = tuple(name.strip() for name in listed.split(";" if ";" in listed else ","))
        counts = (1, 2) if card.has_one_output else (len(card.class_names or names),)
        if len(names) not in counts:
            raise InputError(f"--class-names has {len(names):,} names, but {card.name} has {counts[-1]:,}.")
        card = dataclasses.replace(card, class_names=names, has_names=True)
    if card.class_names and len(card.class_names) == 1:
        return dataclasses.replace(card, class_names=both_names(card.class_names[0]), has_one_output=True)
    return card


def both_names(positive: str) -> tuple[str, str]:
    """Returns the two classes of a model whose one output has this name."""
    if positive in ("0", "LABEL_0"):
        return "0", "1"
    return f"not {positive}", positive


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def by_number(names: Any, where: str) -> dict[str, str]:
    """Takes a list, a dictionary by number, or the reverse, as torchvision's `class_to_idx` is."""
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict):
        raise InputError(f"{where} is neither a list of names nor a dictionary of them.")
    are_places = all(isinstance(value, int) for value in names.values())
    if are_places and not all(isinstance(key, int) for key in names):
        names = {number: name for name, number in names.items()}
    return {str(number): str(name) for number, name in names.items()}


def are_names(by_number: Any) -> bool:
    """Returns False for no names, and for those that transformers makes up."""
    return any(name != f"LABEL_{number}" for number, name in by_number.items())


def _stated_names(config: dict[str, Any], count: int, path: Path) -> tuple[str, ...]:
    by_number = stated.class_names(config)
    if not by_number:
        return numbered(count)
    if count == 1 and len(by_number) == 2:  # A binary model may name the negative class too.
        count = 2
    if not isinstance(by_number, dict) or set(by_number) != set(numbered(count)):
        raise InputError(f"{path} must name the model's {count:,} classes, numbered from 0.")
    return tuple(str(by_number[number]) for number in numbered(count))
