"""A network that has no name in the zoo is stored by its shape, so that it opens without the config it came from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

from vitspur.models.zoo import Network

MAX_BLOCKS = 1000
CLASSES = {network.__name__: network for network in get_args(Network)}


def fields(network: Network) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(network) if field.name not in ("parent", "name", "dtype")]
    return {name: getattr(network, name) for name in names}


def build(architecture: str, stored: Mapping[str, Any]) -> Network:
    """Returns the network of a class's name and its `fields`. Raises KeyError, TypeError or ValueError if none is."""
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    network: Network = CLASSES[architecture](**values)
    check(network)
    return network


def check(network: Network) -> None:
    """Raises ValueError for a shape that cannot be traced, or not in reasonable time."""
    shape = fields(network)
    single = [shape[name] for name in ("mlp_dim", "num_heads", "num_layers", "width", "groups") if name in shape]
    sizes = [*single, *shape.get("units", ()), *shape.get("widths", ()), network.patch_size]
    sizes.append(shape.get("registers", 0) + 1)
    if not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError("its sizes are not all positive whole numbers")
    blocks = shape.get("num_layers", 0) + sum(shape.get("units", ()))
    if blocks > MAX_BLOCKS:
        raise TooDeepError(f"it has {blocks:,} layers; the limit is {MAX_BLOCKS:,}")
    if not blocks or ("widths" in shape and len(shape["widths"]) != len(shape["units"])):
        raise ValueError("it has no stage, or not one width for each")
    if network.hidden_size < 1 or network.hidden_size % shape.get("num_heads", 1):
        raise ValueError("its attention heads do not divide its width")


class TooDeepError(ValueError):
    pass
