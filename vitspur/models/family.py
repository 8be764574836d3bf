"""A model family is one record: its abilities, and how each file format names and computes it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

# A layer's name here, mapped to its names in timm and in transformers. Layers that share a name are stacked in order.
TorchNames = dict[str, tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Family:
    """Each network returns its record as `family`. The functions take that network."""

    name: str  # transformers' `model_type`
    class_prefix: str  # of transformers' classes
    has_attention: bool  # and with it a grid of positions, which fixes the image size
    torch_names: TorchNames
    # What a transformers config says of the shape, at an image size.
    shape_settings: Callable[[Any, int], dict[str, Any]]
    # What a config must agree with, since no tensor's shape reveals it.
    fixed_settings: Callable[[Any], dict[str, Any]] = lambda network: {}
    timm_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # By implementation (google, timm, transformers), the fields under which the network computes as that does.
    arithmetic: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    google_key: Callable[[str], str] | None = None  # a tensor's name in Google's .npz, if that holds the family
    has_class_token: bool = True  # by which the rollout and the attention masks are defined
    runs_at_its_grid: bool = False  # Its libraries then take no other image size than its positions were made for.

    @property
    def why_no_rollout(self) -> str:
        """Returns what follows the model's name in a message, or nothing if its attention can be shown and masked."""
        if not self.has_attention:
            return "is a convolutional network, and has no attention"
        return "" if self.has_class_token else "has no class token to follow"
