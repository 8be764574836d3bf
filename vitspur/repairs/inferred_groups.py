"""`groups.csv` lists the groups that were inferred, for the user to correct or to train on."""

from collections.abc import Sequence
from pathlib import Path

from vitspur.checks.names.grouping import NO_GROUP, Grouping
from vitspur.data.formats import tables
from vitspur.data.records import Record
from vitspur.repairs.evidence import Evidence

FILE = "groups.csv"


def as_file(records: Sequence[Record], classes: Sequence[str], evidence: Evidence) -> dict[str, str]:
    """Returns the table by its name, or nothing without groups. Its attribute is that of the cues, or else XRM's."""
    main = evidence.groups or evidence.by_xrm
    if not main:
        return {}
    labelled_by = "" if evidence.balance and not evidence.balance.is_model_labelled else "model"
    rows = []
    for row, record in enumerate(records):
        by_xrm = group_of(evidence.by_xrm, row) if evidence.by_xrm else ""
        rows.append(
            [record.id, path_of(record), classes[record.label], group_of(main, row), record.split, labelled_by, by_xrm]
        )
    return {FILE: tables.render(["id", "path", "label", "attribute", "split", tables.LABELLED_BY, "xrm"], rows)}


def path_of(record: Record) -> str:
    return str(record.image.absolute()) if isinstance(record.image, Path) else ""


def group_of(grouping: Grouping, row: int) -> str:
    code = grouping.codes[row]
    return "not sampled" if code == NO_GROUP else grouping.names[code]
