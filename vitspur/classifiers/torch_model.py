"""A PyTorch network runs here, wherever it came from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from vitspur.classifiers import picking, torch_head
from vitspur.classifiers.cards import Card
from vitspur.classifiers.last_layer import LastLayer, NoLastLayerError, Tap
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import InputForm, Preprocessing


class TorchModel(OutsideModel):
    """`prepare` makes an array of an image. Without a `cache_key`, its features are not kept on disk."""

    def __init__(
        self, card: Card, network: Any, prepare: Callable[[Image.Image], Any], cache_key: Callable[[], str] = str
    ) -> None:
        super().__init__(card, self._scores, prepare)
        self.network = network.eval()
        self.heads: list[torch_head.Call] = []  # of its latest pass
        self.tap = Tap([], cache_key)
        self._watcher = torch_head.Watcher(network)

    def last_layer(self) -> LastLayer:
        """It is known once the model has run."""
        if not self.heads:
            raise NoLastLayerError("its scores do not come straight from a linear layer")
        return torch_head.last_layer(self.heads)

    def _scores(self, pixels: list[np.ndarray]) -> np.ndarray:
        answer = run(self.network, pixels)
        scores = picking.as_rows(self._reader.picked(answer, len(pixels)), len(pixels))
        self.heads = self._watcher.heads(scores)
        if self.heads and self.tap:
            self.tap.caught.append(torch_head.features(self.heads))
        return scores


def run(network: Any, pixels: list[np.ndarray]) -> Any:
    """Gives the network its batch where its weights are, and in their precision."""
    import torch

    batch = torch.from_numpy(np.stack(pixels))
    weight = next((each for each in network.parameters() if each.is_floating_point()), batch)
    with torch.inference_mode():
        return network(batch.to(weight.device, weight.dtype if batch.is_floating_point() else batch.dtype))


def to_the_best_device(network: Any) -> str:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    network.to(device)
    return device


def first_convolution(network: Any) -> tuple[str, Any]:
    """Returns its name and the layer, or nothing and None."""
    import torch

    return next((pair for pair in network.named_modules() if isinstance(pair[1], torch.nn.Conv2d)), ("", None))


def fitted_to(network: Any, steps: Preprocessing, name: str) -> Preprocessing:
    """Returns the preprocessing in grey if the network takes one channel."""
    is_grey = getattr(first_convolution(network)[1], "in_channels", 3) == 1
    return steps.in_the_form(InputForm(channels=1 if is_grey else 3), name)
