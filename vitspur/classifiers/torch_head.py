"""A PyTorch model's last linear layer is found by watching it run, so its architecture and its names do not matter."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vitspur.classifiers.last_layer import LastLayer
from vitspur.stats.heads import Head

MOST_HEADS = 2  # A distilled model averages two.


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    layer: Any
    features: np.ndarray
    logits: np.ndarray


class Watcher:
    """Notes each call of a layer that has an output for each class."""

    def __init__(self, model: Any, num_outputs: int) -> None:
        self._calls: list[Call] = []
        for name, layer in model.named_modules():
            if _is_linear(layer) and len(layer.weight) == num_outputs:
                layer.register_forward_hook(self._hook(name))

    def heads(self, logits: np.ndarray) -> list[Call]:
        """Returns the last calls since it was last asked, if the model's logits are the mean of theirs."""
        calls = self._calls[-MOST_HEADS:]
        self._calls.clear()
        for last in (calls[start:] for start in reversed(range(len(calls)))):
            are_alike = all(call.logits.shape == logits.shape for call in last)
            if are_alike and np.allclose(np.mean([call.logits for call in last], axis=0), logits, 1e-4, 1e-5):
                return last
        return []

    def _hook(self, name: str) -> Callable[[Any, Any, Any], None]:
        def note(layer: Any, inputs: Any, output: Any) -> None:
            if output.numel() == len(output) * len(layer.weight):  # Else it is applied to each patch.
                features, logits = (part.reshape(len(part), -1).cpu().numpy() for part in (inputs[0], output))
                self._calls.append(Call(name, layer, features, logits))

        return note


def features(heads: Sequence[Call]) -> np.ndarray:
    return np.hstack([call.features for call in heads])


def last_layer(heads: Sequence[Call]) -> LastLayer:
    """Returns the one layer that computes the mean of these, from their features side by side."""
    kernel = np.vstack([weight(call).T for call in heads]) / len(heads)
    biases = [call.layer.bias.detach().cpu().numpy() for call in heads if call.layer.bias is not None]
    bias = np.sum([np.zeros_like(kernel[0]), *biases], axis=0) / len(heads)
    return LastLayer(Head(kernel, bias), has_bias=len(biases) == len(heads))


def weight(call: Call) -> np.ndarray:
    """Returns (outputs, features)."""
    return np.asarray(call.layer.weight.detach().cpu().numpy()).reshape(len(call.layer.weight), -1)


def _is_linear(layer: Any) -> bool:
    import torch

    is_pointwise = isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    return is_pointwise or isinstance(layer, torch.nn.Linear)
