"""`--model=file.py:name` names a function of the user's, from a list of Pillow images to their scores, or a module."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitspur import user_code
from vitspur.classifiers import in_module
from vitspur.classifiers.cards import Card
from vitspur.classifiers.in_module import Transform
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.errors import InputError, first_line


def read(path: Path, name: str, given: Preprocessing | None) -> OutsideModel:
    return of(user_code.function(path, name, "--model"), None, given, f"{path.name}:{name}")


def of(
    function: Callable[..., Any], transform: Transform | None, given: Preprocessing | None, name: str = ""
) -> OutsideModel:
    names = getattr(function, "class_names", None)
    if names is not None and (isinstance(names, str | dict | set) or not hasattr(names, "__len__") or not len(names)):
        raise InputError("The function's class_names must be a list with the name of each of its columns, in order.")
    name = name or getattr(function, "__name__", type(function).__name__)
    listed = None if names is None else tuple(map(str, names))
    card = Card(name, "a Python function", listed, has_names=listed is not None)
    if not in_module.is_module(function):
        return OutsideModel(card, function)
    if transform or given:
        return in_module.of(function, card, transform, given)
    return OutsideModel(card, _on_pillow_images(function))


def _on_pillow_images(module: Callable[..., Any]) -> Callable[..., Any]:
    """A module may do its own preprocessing, though few do."""

    def scores(images: list[Any]) -> Any:
        try:
            return module(images)
        except (TypeError, AttributeError) as error:
            advice = "If the module takes tensors, give its transform=, or --resize and the like."
            raise TypeError(f"{advice} {first_line(error)}") from None

    return scores
