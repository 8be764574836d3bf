"""The history has the scalars that a run logs. TensorBoard's curves and the report's are both drawn from it."""

from typing import TypedDict


class Entry(TypedDict):
    step: int
    time: float
    scalars: dict[str, float]  # by tag, such as `val/worst_group`


History = list[Entry]


def curve(history: History, tag: str) -> dict[int, float]:
    return {entry["step"]: entry["scalars"][tag] for entry in history if tag in entry["scalars"]}
