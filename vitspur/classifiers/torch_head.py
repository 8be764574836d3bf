"""A PyTorch model's last linear layer is found by watching it run, so its architecture and its names do not matter."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax

from vitspur.classifiers.last_layer import LastLayer
from vitspur.stats.heads import Head

MOST_HEADS = 2  # A distilled model averages two.
CALLS_KEPT = 8  # A model may compute other things after its scores.


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    layer: Any
    features: np.ndarray
    logits: np.ndarray


class Watcher:
    """Notes the last calls of linear layers that have one row for each image."""

    def __init__(self, model: Any) -> None:
        self._calls: collections.deque[Call] = collections.deque(maxlen=CALLS_KEPT)
        for name, layer in model.named_modules():
            if _is_linear(layer):
                layer.register_forward_hook(self._hook(name))

    def heads(self, scores: np.ndarray) -> list[Call]:
        """Returns the last calls since it was last asked, if the model's scores are the mean of theirs."""
        calls = [call for call in self._calls if call.logits.shape == scores.shape]
        self._calls.clear()
        if not calls:
            return []
        each_alone = [[call] for call in reversed(calls)]
        for heads in [*each_alone, calls[-MOST_HEADS:]]:
            logits = np.mean([call.logits for call in heads], axis=0)
            endings = (logits, softmax(logits, axis=1), log_softmax(logits, axis=1), expit(logits))
            if any(np.allclose(ending, scores, 1e-4, 1e-5) for ending in endings):
                return heads
        return []

    def _hook(self, name: str) -> Callable[[Any, Any, Any], None]:
        def note(layer: Any, inputs: Any, output: Any) -> None:
            if inputs and output.numel() == len(output) * len(layer.weight):  # Else it is applied to each patch.
                features, logits = (_as_floats(part).reshape(len(part), -1) for part in (inputs[0], output))
                self._calls.append(Call(name, layer, features, logits))

        return note


def _as_floats(tensor: Any) -> np.ndarray:
    return np.array(tensor.detach().float().cpu().numpy())


def features(heads: Sequence[Call]) -> np.ndarray:
    return np.hstack([call.features for call in heads])


def last_layer(heads: Sequence[Call]) -> LastLayer:
    """Returns the one layer that computes the mean of these, from their features side by side."""
    kernel = np.vstack([weight(call).T for call in heads]) / len(heads)
    biases = [_as_floats(call.layer.bias) for call in heads if call.layer.bias is not None]
    bias = np.sum([np.zeros_like(kernel[0]), *biases], axis=0) / len(heads)
    return LastLayer(Head(kernel, bias), has_bias=len(biases) == len(heads))


def weight(call: Call) -> np.ndarray:
    """Returns (outputs, features)."""
    return _as_floats(call.layer.weight).reshape(len(call.layer.weight), -1)


def _is_linear(layer: Any) -> bool:
    import torch

    is_pointwise = isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    return is_pointwise or isinstance(layer, torch.nn.Linear)
