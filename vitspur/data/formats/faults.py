"""A table's faults are gathered, so that one attempt shows them all."""

import collections

from vitspur.errors import InputError

SHOWN = 5  # of each kind


class Faults:
    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._first: dict[str, list[str]] = collections.defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, fault: object, advice: str = "") -> None:
        """Notes a fault. Those with the same `advice` are of one kind."""
        self._counts[advice] += 1
        if self._counts[advice] <= SHOWN or not advice:
            self._first[advice].append(str(fault))

    def refuse(self, where: object) -> None:
        """Raises if there are any."""
        if self._counts.total() == 1:
            ((advice, (fault,)),) = self._first.items()
            raise InputError(f"{fault} {advice}".strip())
        lines = []
        for advice, first in self._first.items():
            lines += ["", *(f"  {fault}" for fault in first)]
            if more := self._counts[advice] - len(first):
                lines.append(f"  ... and {more:,} more like these.")
            if advice:
                lines.append(f"  {advice}")
        if lines:
            raise InputError("\n".join([f"{where} has {self._counts.total():,} faults:", *lines]))
