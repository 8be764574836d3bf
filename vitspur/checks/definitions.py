"""A definition says what a cue is, in terms that hold for another model and other images."""

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

Kind = Literal["attribute", "background", "pattern", "property", "word"]
Decision = Literal["shortcut", "expected"]

# Of `review.json`.
FORMAT = "vitspur review"
FORMAT_VERSION = 1
MOST_KNOWN = 50  # patterns and words, each of which costs an audit a test


@dataclasses.dataclass(frozen=True)
class Definition:
    """Two are equal if they are of one cue, whichever class it was seen to help or harm."""

    kind: Kind
    key: str = ""  # the column, the property or the word. Of a pattern, the word that fitted it, if any.
    centres: tuple[str, ...] = ()  # of a pattern's clusters, as `packed` gives them
    annotator: str = ""  # the digest of the weights whose tokens those are
    goes_with: str = dataclasses.field(default="", compare=False)  # a pattern's class
    fails: str = dataclasses.field(default="", compare=False)  # the class that the model failed on with it

    def record(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"centres": list(self.centres)}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "centres": tuple(record.get("centres", ()))})


BACKGROUND = Definition("background")


@dataclasses.dataclass(frozen=True)
class KnownCue:
    """A review or a repair names it beforehand, so it is tested whether or not a search would come upon it."""

    definition: Definition
    name: str
    decision: Decision | None = None  # a person's
    is_reviewed: bool = False  # A review may also only rename it.

    def stored(self) -> dict[str, Any]:
        """Returns its entry of the results."""
        return self.record() | {"reviewed": self.is_reviewed}

    def record(self) -> dict[str, Any]:
        """Returns its entry of a review."""
        return {"name": self.name, "decision": self.decision, "definition": self.definition.record()}

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        return cls(Definition.of(record["definition"]), record["name"], record["decision"], record["reviewed"])


def packed(centres: np.ndarray) -> tuple[str, ...]:
    """Returns a line of text for each centre: its numbers as little-endian float16, in Base64."""
    return tuple(base64.b64encode(centre.astype("<f2").tobytes()).decode() for centre in centres)


def unpacked(centres: tuple[str, ...]) -> np.ndarray:
    rows = [np.frombuffer(base64.b64decode(centre, validate=True), "<f2") for centre in centres]
    return np.stack(rows).astype(np.float32)
