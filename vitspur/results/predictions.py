"""`predictions/<split>.csv` has a row for each image, with its logits. Others list attributes and skipped rows."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from vitspur.buckets import Location
from vitspur.data.formats import tables
from vitspur.data.formats.tables import as_text, line
from vitspur.data.records import Column, Record, SkippedRow


def render(
    records: Sequence[Record],
    logits: np.ndarray | None,
    classes: Sequence[str],
    attributes: Sequence[str],
    predicted: np.ndarray | None = None,
) -> str:
    """Returns the table. Unless `predicted` says otherwise, the highest logit is the prediction."""
    logits = np.zeros((len(records), 0)) if logits is None else logits
    text = line(["id", "label", "attribute", "prediction", *(f"logit_{index}" for index in range(logits.shape[1]))])
    numbers = ",%.9g" * logits.shape[1]  # Nine digits tell any two float32 values apart.
    if predicted is None:
        predicted = logits.argmax(axis=1)
    for record, row, answer in zip(records, logits, predicted, strict=True):
        names = (record.id, classes[record.label], attributes[record.attribute], classes[answer])
        # Joining a list would hold a large table twice.
        text += f"{line(map(as_text, names))[:-1]}{numbers % tuple(row.tolist())}\n"
    return text


def render_attributes(records: Sequence[Record], columns: Sequence[Column]) -> str:
    """Returns each image's id and unit, and then its value of each attribute."""
    values = [[column.values[code] for code in column.codes.tolist()] for column in columns]
    rows = zip([record.id for record in records], [record.unit for record in records], *values, strict=True)
    return tables.render(["id", "unit", *(column.name for column in columns)], rows)


def render_digests(records: Sequence[Record], digests: Sequence[str]) -> str:
    """Returns each image's id, and the digest of its content if the file was there."""
    return tables.render(["id", "digest"], zip([record.id for record in records], digests, strict=True))


def render_skipped(rows: Sequence[SkippedRow]) -> str:
    return tables.render(SkippedRow._fields, ([row.line or "", row.path, row.reason] for row in rows))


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
