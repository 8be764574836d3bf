"""A model may leave some of its classes unnamed. They are taken from the data only if their order is not in doubt."""

from pathlib import Path

from vitspur.classifiers import cards
from vitspur.classifiers.cards import Card
from vitspur.data.formats import class_map, names
from vitspur.data.formats.scores import comparable
from vitspur.data.records import Source
from vitspur.errors import InputError, first_few


def names_of(model: Card, source: Source, renaming: str) -> tuple[str, ...]:
    """Returns the name of each of the model's classes. `renaming` is the user's class map."""
    if model.class_names is None:
        if renaming:
            raise InputError(f"{class_map.KEY} needs the model's own class names. Give them as --class-names.")
        _refuse_other_orders(model, source)
        return source.classes
    if renaming:
        return model.class_names
    if model.has_one_output:
        return _both_classes(model, model.class_names, source)
    if not model.has_names and source.classes == cards.numbered(len(model.class_names)):
        _refuse_other_orders(model, source)
    if (
        not model.has_names
        and len(model.class_names) == len(source.classes)
        and not any(map(_is_number, source.classes))
    ):
        raise InputError(
            f"{model.name} does not name its classes. List them in the order of its outputs, as in "
            f"--class-names={first_few(source.classes, 3).replace(', ', ',')}; or give {class_map.KEY}."
        )
    return model.class_names


def _is_number(name: str) -> bool:
    return comparable(name).isdecimal()


def refusal_of_one_output(model: Card, source: Source) -> str:
    """Returns the message for a function that turns out to have a single output, or nothing if it may."""
    if model.class_names or [names.TRUTHS.get(name.lower()) for name in source.classes] == [False, True]:
        return ""
    return _which_class(model, source)


def _both_classes(model: Card, own: tuple[str, ...], source: Source) -> tuple[str, ...]:
    """Returns the negative class and the positive one, of which the model may name only the second."""
    known = {comparable(name): name for name in source.classes}
    if all(comparable(name) in known for name in own):
        return own
    positive = comparable(own[1])
    if len(known) != 2 or positive not in known or not model.has_names:
        raise InputError(_which_class(model, source))
    (negative,) = (name for key, name in known.items() if key != positive)
    return negative, own[1]


def _which_class(model: Card, source: Source) -> str:
    if len(source.classes) > 2:
        return (
            f"{model.name} has a single output, and so two classes, but the data has {len(source.classes):,}. "
            "Merge them with --label-map."
        )
    first, second = source.classes
    return (
        f"{model.name} has a single output, which could stand for {first} or for {second}. Give both classes, the one "
        f"that it stands for last, as in --class-names={first},{second}."
    )


def _refuse_other_orders(model: Card, source: Source) -> None:
    other = names.other_order(source.classes)
    counts_from_0 = source.classes == cards.numbered(len(source.classes))
    # Numbers in a table are the outputs' own. As the names of folders, loaders sort them as text.
    if not other or (counts_from_0 and not _lie_in_class_folders(source)):
        return
    raise InputError(
        f"{model.name} does not name its classes, and its outputs could be in the order "
        f"{first_few(source.classes, 12)}, or in the order {first_few(other, 12)}. "
        "List them as --class-names, or in a function's class_names."
    )


def _lie_in_class_folders(source: Source) -> bool:
    return all(
        isinstance(record.image, Path) and source.classes[record.label] in record.image.parent.parts
        for record in source.records
    )
