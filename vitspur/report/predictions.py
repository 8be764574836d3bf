"""`predictions/<split>.csv` has a row for each image, with its logits."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from vitspur.buckets import Location
from vitspur.data.formats.tables import as_text, line
from vitspur.data.records import Record


def render(records: Sequence[Record], logits: np.ndarray, classes: Sequence[str], attributes: Sequence[str]) -> str:
    lines = [line(["id", "label", "attribute", "prediction", *(f"logit_{index}" for index in range(len(classes)))])]
    for record, row in zip(records, logits, strict=True):
        names = (record.id, classes[record.label], attributes[record.attribute], classes[row.argmax()])
        # Nine digits tell any two float32 values apart.
        lines.append(line([*map(as_text, names), *(f"{logit:.9g}" for logit in row)]))
    return "".join(lines)


def read(path: Location) -> list[dict[str, str]]:
    """Returns the rows as `render` wrote them, apostrophes and all."""
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode(), newline="")))


def read_logits(path: Location, records: Sequence[Record]) -> np.ndarray | None:
    """Returns the logits, or None unless the file has a whole row for each of the records, in their order."""
    try:
        rows = read(path)
        if [row["id"] for row in rows] != [as_text(record.id) for record in records]:
            return None
        return np.array([[float(cell) for cell in list(row.values())[4:]] for row in rows], np.float32)
    except (OSError, ValueError, TypeError, KeyError, csv.Error):
        return None
