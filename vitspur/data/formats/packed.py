"""An image may lie inside a container, such as a Parquet file or a tar. It is read from there when it is needed."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sized
from pathlib import Path
from typing import TypeVar, cast

Block = TypeVar("Block", bound=Sized)

LEAST_KEPT = 2  # blocks, however large: threads that read in order straddle two


@dataclasses.dataclass(frozen=True, slots=True)
class Packed:
    container: Path
    place: str  # within it, in words
    read_bytes: Callable[[], bytes] = dataclasses.field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.container} ({self.place})"


File = Path | Packed


class RecentBlocks:
    """Keeps the blocks that were used last, up to so many bytes. A container can be read only a block at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._blocks: collections.OrderedDict[Hashable, Sized] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Block]) -> Block:
        with self._lock:
            if key not in self._blocks:
                self._blocks[key] = load()
                self._size += len(self._blocks[key])
            self._blocks.move_to_end(key)
            while self._size > self._limit and len(self._blocks) > LEAST_KEPT:
                self._size -= len(self._blocks.popitem(last=False)[1])
            return cast(Block, self._blocks[key])


IN_MEMORY = RecentBlocks(96 << 20)
