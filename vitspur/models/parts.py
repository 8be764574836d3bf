"""A network's parameters fall into parts that have the same names in every family."""

import re
from collections.abc import Collection, Sequence

from vitspur.errors import InputError, suggest
from vitspur.models.convnet import ConvNet
from vitspur.models.convnext import ConvNeXt
from vitspur.models.zoo import Network

# By what a parameter's path starts with, or has in it. A convolutional network's embedding is its stem.
NAMED = {
    "embedding": r"embedding/|cls$|registers$|Transformer/posembed_input/|root_",
    "norms": r".*[nN]orm[^/]*/(scale|bias)$",
    "head": r"head/",
}
BLOCKS = re.compile(r"block(\d{1,4})(?:-(\d{1,4}))?")


def block_paths(network: Network) -> list[str]:
    if isinstance(network, ConvNet | ConvNeXt):
        return [f"stage{stage}_unit{index}" for stage, count in enumerate(network.units) for index in range(count)]
    return [f"Transformer/encoderblock_{layer}" for layer in range(network.num_layers)]


def pattern(network: Network, part: str) -> str:
    """Returns the expression that matches the paths of a part of `train.freeze`."""
    if part in NAMED:
        return NAMED[part]
    paths = block_paths(network)
    numbers = BLOCKS.fullmatch(part)
    if not numbers:
        raise InputError(
            f"train.freeze cannot be {part!r}. {suggest(part, [*NAMED, 'block0', f'block0-{len(paths) - 1}'])}"
        )
    first = int(numbers[1])
    last = int(numbers[2] or first)
    if not first <= last < len(paths):
        raise InputError(f"train.freeze cannot be {part!r}: this model has block0 to block{len(paths) - 1}.")
    # ConvNeXt halves the image between its stages. That goes with the block which follows it.
    alternatives = [re.sub("unit0$", "(unit0|norm|downsample)", path) for path in paths[first : last + 1]]
    return f"({'|'.join(alternatives)})/"


def paths_in(network: Network, parts: Sequence[str], paths: Collection[str]) -> frozenset[str]:
    """Returns those of the network's `paths` that lie in any of the parts."""
    patterns = [re.compile(pattern(network, part)) for part in parts]
    return frozenset(path for path in paths if any(each.match(path) for each in patterns))
