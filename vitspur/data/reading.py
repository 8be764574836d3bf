"""A stored run goes on reading its data as it first did, so that it keeps its rows, groups, splits and pixels."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict


@dataclasses.dataclass(frozen=True)
class Reading:
    """Says where that reading departs from a new run's with the same config."""

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # in place of the `data.` keys of these names
    lenient: bool = False  # whether it takes a table that a new run would refuse, or read otherwise

    def option(self, config: ConfigDict, name: str) -> Any:
        return self.options.get(name, config.data[name])


AS_CONFIGURED = Reading()
