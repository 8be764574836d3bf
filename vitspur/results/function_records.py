"""A run knows a function of the user's by its text and by what it returns, so the function's file may move."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

# Devices round differently. A change of a constant that moves no output by this much goes unseen.
TOLERANCE = 1e-4


class FunctionRecord(TypedDict):
    name: str
    source: str  # empty if Python kept none, as for a function typed at its prompt
    outputs: list[float]  # on fixed inputs, which shows changes in what it calls or in a constant outside it


def difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Returns how two records differ, or nothing."""
    if before["source"] and now["source"] and before["source"] != now["source"]:
        return "its code differs from that in config.json"
    if len(before["outputs"]) != len(now["outputs"]) or not np.allclose(
        before["outputs"], now["outputs"], rtol=TOLERANCE, atol=TOLERANCE / 100
    ):
        return "it returns other values for the same inputs"
    return ""
