"""A published dataset's entries become a source, with its makers' order of classes and their splits."""

import dataclasses
from collections.abc import Sequence

from vitspur.data import copies, splitting
from vitspur.data.formats import attributes, names
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.faults import Faults
from vitspur.data.records import Attribute, Entry, Record, Source
from vitspur.errors import InputError, suggest


def source(
    entries: Sequence[Entry], classes: Sequence[str], attribute: str, description: str, bins: int = 0, unit: str = ""
) -> Source:
    """`attribute` is as `data.attribute_column`, and names some of the entries' cells."""
    if not entries:
        raise InputError(f"data.source has no image of {description}.")
    offered = entries[0].cells
    wanted = attributes.parse(attribute, offered.__contains__) if attribute not in ("", NO_COLUMN) else {}
    cells = {}
    for name in attributes.columns_of(wanted):
        if name not in offered:
            raise InputError(f"data.attribute_column cannot be {name!r}. {suggest(name, offered)}")
        cells[name] = [entry.cells[name] for entry in entries]
    faults = Faults()
    names.numbered("classes", classes, "data.source", faults)
    columns, warnings = attributes.build(wanted, cells, bins, "data.source", faults)
    faults.refuse("data.source")
    if len(classes) < 2:
        raise InputError(f"data.source has only the class {classes[0]}. It needs two or more.")
    suspects = tuple(Attribute(column.name, column.values) for column in columns)
    for values in [suspect.values for suspect in suspects] or [("",)]:
        names.check_groups(classes, values, "data.source")

    labels = {name: number for number, name in enumerate(classes)}
    codes = list(zip(*(column.codes.tolist() for column in columns), strict=True)) or [()] * len(entries)
    records = [
        Record(entry.id, entry.image, labels[entry.label], row[0] if row else 0, entry.split, row, entry.unit)
        for entry, row in zip(entries, codes, strict=True)
    ]
    first = suspects[0] if suspects else Attribute("attribute", ("",))
    return Source(
        records,
        tuple(classes),
        first.values,
        first.name,
        official=False,
        description=description,
        suspects=suspects,
        unit_name=unit,
        warnings=warnings,
    )


def with_every_split(given: Source, val_share: float, test_share: float, seed: int) -> Source:
    """Draws from training the splits that the dataset lacks. An image and its copies go together."""
    present = {record.split for record in given.records}
    if {"val", "test"} <= present:
        return given
    marked = dataclasses.replace(given, records=copies.marked(given.records))
    return splitting.with_drawn_splits(marked, val_share, test_share, seed)
