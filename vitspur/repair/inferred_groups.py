"""`groups.csv` lists the groups that were inferred, for the user to correct or to train on."""

from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats.tables import LABELLED_BY, as_text, line
from vitspur.data.records import Record
from vitspur.repair.evidence import Grouping

FILE = "groups.csv"
UNKNOWN = "not sampled"


def render(records: Sequence[Record], classes: Sequence[str], words: Grouping | None, marked: Grouping | None) -> str:
    """Returns the table, or nothing if there are no groups. Its attribute is that of the words, or else XRM's."""
    if not (main := words or marked):
        return ""
    lines = [line(["id", "path", "label", "attribute", "split", LABELLED_BY, "xrm"])]
    for row, record in enumerate(records):
        path = str(record.image.absolute()) if isinstance(record.image, Path) else ""
        value, by_xrm = ([*one.names, UNKNOWN][one.codes[row]] if one else "" for one in (main, marked))
        lines.append(
            line([*map(as_text, (record.id, path, classes[record.label], value)), record.split, "model", by_xrm])
        )
    return "".join(lines)
