"""A model's outputs are checked, and read as logits whether it gives those or probabilities."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from vitspur.classifiers.cards import Card
from vitspur.classifiers.picking import Picker, UnclearScoresError, as_rows
from vitspur.data.formats import scores
from vitspur.errors import InputError, first_few, first_line

# Of the largest score. The first allows for a GPU's order of additions, the second for half precision too.
SAME_BATCH_TOLERANCE = 2e-3
OTHER_BATCH_TOLERANCE = 3e-2
TRAINING_MODE = "It is probably in training mode, with dropout or batch norm active: call net.eval() first."
UNCLEAR = (
    "The model's scores all lie between 0 and 1 but do not add up to 1, so they could be logits or a sigmoid for each "
    "class. If they are logits, give --outputs=logits. If they are sigmoids, give --multi-label."
)


class NotProbabilitiesError(InputError):
    """Scores that looked like probabilities at first do not in a later batch."""


class OutputReader:
    """Calls a model on batches, and returns a logit for each class. Any failure names the image."""

    def __init__(
        self,
        function: Callable[[list[Any]], ArrayLike],
        num_classes: int,
        card: Card,
        refusal_of_one_output: str = "",
    ) -> None:
        """The first batch decides what is not given. With a `refusal_of_one_output`, a binary model is refused."""
        self._function = function
        self._num_classes = num_classes
        self._outputs = card.outputs
        self._is_stated = bool(card.outputs)
        self._is_repeatable = card.is_repeatable
        self._is_multi_label = card.is_multi_label
        self._picker = Picker(card.scores_key)
        self._refusal_of_one_output = refusal_of_one_output
        self._within_0_and_1 = True

    @property
    def gives_probabilities(self) -> bool:
        return self._outputs == "probabilities"

    @property
    def is_unclear(self) -> bool:
        """Tells whether the scores so far only rank the classes, and give no probabilities."""
        return not self._is_stated and self._outputs == "logits" and self._within_0_and_1

    def picked(self, answer: Any, count: int) -> np.ndarray:
        """Returns the scores among what the model returned for so many images."""
        return self._picker.scores(answer, count, self._num_classes)

    def logits(self, names: Sequence[str], inputs: list[Any], what: str) -> np.ndarray:
        answer = self._call(names, inputs)
        self._check_shape(answer, names, what)
        if not self._is_repeatable:
            self._try_again(names, inputs, answer)
            self._is_repeatable = True
        self._within_0_and_1 &= _within_0_and_1(answer)
        if not self._outputs:
            self._outputs = "probabilities" if self._within_0_and_1 and self._are_probabilities(answer) else "logits"
        if self._outputs == "logits":
            return scores.for_each_class(answer).astype(np.float32)
        if odd := [name for name, row in zip(names, answer, strict=True) if not self._are_probabilities(row[None])]:
            fault = "do not lie between 0 and 1" if self._is_multi_label else "do not add up to 1"
            problem = f"The model returned probabilities, but those of {first_few(odd)} {fault}."
            if self._is_stated:
                raise InputError(f"{problem} If each is a label's own, give --multi-label.")
            self._outputs = "logits"
            raise NotProbabilitiesError(f"{problem} If they are logits, give --outputs=logits.")
        if self._is_multi_label:
            return scores.as_logits(answer) - scores.as_logits(1 - answer)
        return scores.as_logits(np.hstack([1 - answer, answer]) if answer.shape[1] == 1 else answer)

    def _are_probabilities(self, answer: np.ndarray) -> bool:
        are_sigmoids = self._is_multi_label or answer.shape[1] == 1
        return _within_0_and_1(answer) if are_sigmoids else scores.are_probabilities(answer)

    def _check_shape(self, answer: np.ndarray, names: Sequence[str], what: str) -> None:
        self._num_classes = self._num_classes or (max(answer.shape[1], 2) if answer.ndim == 2 else 2)
        expected = len(names), self._num_classes
        must = f"The model must return finite logits of shape {expected} for {what}"
        is_binary = self._num_classes == 2 and answer.shape == (len(names), 1) and not self._is_multi_label
        if is_binary and self._refusal_of_one_output:
            raise InputError(self._refusal_of_one_output)
        if answer.shape != expected and not is_binary:
            raise InputError(
                f"{must}, or probabilities, with a column for each class. It returned the shape {answer.shape} for "
                f"{first_few(names, 3)}."
            )
        finite = (np.abs(answer) < np.finfo(np.float32).max).all(axis=1)
        if not finite.all():
            raise InputError(f"{must}. It returned NaN or infinity for {first_few(np.array(names)[~finite].tolist())}.")

    def _try_again(self, names: Sequence[str], inputs: list[Any], answer: np.ndarray) -> None:
        """Refuses a model whose scores change between two calls, or with the rest of the batch."""
        if not _agree(answer, self._call(names, inputs), SAME_BATCH_TOLERANCE):
            raise InputError(f"The model gave the same images other scores in a second call. {TRAINING_MODE}")
        for companions in ([inputs[0]], _extremes(inputs[0])):
            batch = [inputs[0], *companions]
            try:
                with np.errstate(all="ignore"):
                    again = self._call([names[0]] * len(batch), batch)
            except InputError:  # A model need not take images that are not the user's.
                continue
            if again.shape != (len(batch), answer.shape[1]):
                continue
            if not _agree(answer[:1], again[:1], OTHER_BATCH_TOLERANCE):
                raise InputError(f"The model's scores for {names[0]} depend on the rest of the batch. {TRAINING_MODE}")
            # A few logits can look like probabilities by chance. Those of extreme images seldom do.
            self._within_0_and_1 &= _within_0_and_1(again[np.isfinite(again)])

    def _call(self, names: Sequence[str], inputs: list[Any]) -> np.ndarray:
        # Copies, as a function may change its images in place.
        try:
            answer = self._function([image if self._is_repeatable else image.copy() for image in inputs])
        except UnclearScoresError:
            raise
        except (Exception, SystemExit) as error:  # The user's own code, which may raise anything.
            if len(inputs) > 1:  # Find the image that it fails on.
                for name, image in zip(names, inputs, strict=True):
                    self._call([name], [image])
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"The model failed on {first_few(names, 3)}: {cause}") from None
        try:
            return as_rows(self.picked(answer, len(inputs)), len(inputs))
        except UnclearScoresError:
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"For {first_few(names, 3)}, the model returned a {type(answer).__name__}, which is no array of "
                f"numbers: {first_line(error)}"
            ) from None


def _within_0_and_1(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1 + 1e-6)).all())


def _agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    scale = max(1.0, float(np.abs(first).max()))
    return first.shape == second.shape and bool((np.abs(first - second) <= tolerance * scale).all())


def _extremes(prepared: Any) -> list[Any]:
    """Returns inputs of the same kind and size that look nothing like this one."""
    if not isinstance(prepared, Image.Image):
        return [-prepared, 4 * prepared, -4 * prepared]
    plain = [Image.new("RGB", prepared.size, colour) for colour in ("black", "white")]
    return [ImageOps.invert(prepared), *plain]
