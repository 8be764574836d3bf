"""An image may have several labels: in a column for each, in a list within one cell, or in a row for each."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from vitspur.data.formats import names, rules
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.scores import comparable
from vitspur.data.records import MISSING, Entry, is_missing
from vitspur.errors import InputError, first_few

IF_SEVERAL = "If an image may have several labels, audit it with --multi-label."
NO_LABELS = "[]"
MAX_LABELS = 1000
MARKS = names.TRUTHS | {"yes": True, "no": False}
UNCERTAIN = "-1"  # as CheXpert has it


class Marked(NamedTuple):
    entry: Entry
    present: Collection[str]
    unknown: Collection[str]


class LabelSets(NamedTuple):
    labels: Sequence[str]
    images: Sequence[Marked]


def columns_named_after(labels: Sequence[str], columns: Collection[str]) -> list[str]:
    """Returns the label of each of these that has a column, as the label is spelt."""
    headings = set(map(comparable, columns))
    return list({comparable(label): label for label in labels if comparable(label) in headings}.values())


def listed(cell: str) -> list[str]:
    """Returns the values of a list that a reader has written into a cell."""
    return list(json.loads(cell or NO_LABELS))


def with_plain_lists(entries: Sequence[Entry]) -> list[Entry]:
    """Turns rows of 0 and 1, which have a place for each label, into the numbers of the labels that they mark."""
    lists = [listed(entry.marks[0]) for entry in entries]
    lengths = set(map(len, lists))
    if len(lengths) != 1 or lengths <= {0, 1} or not all(set(values) <= {"0", "1"} for values in lists):
        return list(entries)
    numbers = ([str(place) for place, value in enumerate(values) if value == "1"] for values in lists)
    return [entry._replace(marks=(json.dumps(marked),)) for entry, marked in zip(entries, numbers, strict=True)]


def read(listing: Listing, known: Sequence[str], label_map: str) -> LabelSets:
    """`known` are the model's labels. The map renames a list's labels, or else the values of the labels' columns."""
    columns = listing.label_columns
    if not columns:
        listing.warnings.append("Folders give each image one label, so it is taken to have none of the others.")
        listing.entries = [entry._replace(marks=(json.dumps([entry.label]),)) for entry in listing.entries]
    if len(columns) > 1 or columns_named_after(known, columns):
        found = LabelSets(columns, list(_in_columns(listing, label_map)))
    else:
        found = _in_lists(listing.entries, known, label_map)
    if len(found.labels) > MAX_LABELS:
        raise InputError(f"data.source has {len(found.labels):,} labels, over the limit of {MAX_LABELS:,}.")
    return found


def _in_columns(listing: Listing, label_map: str) -> Iterator[Marked]:
    """An empty cell is a 0 in a table that has no other. Beside zeros, it means that nobody has looked."""
    cells = {cell for entry in listing.entries for cell in entry.marks}
    values = _renamed({cell: names.as_name(cell) or MISSING for cell in cells}, label_map)
    truths = {cell: MARKS.get(value.lower()) for cell, value in values.items()}
    if False not in truths.values():
        truths |= {cell: False for cell, value in values.items() if value == MISSING}
    odd = {cell for cell, value in values.items() if truths[cell] is None and not _is_unknown(value)}
    for entry in listing.entries:
        marks = dict(zip(listing.label_columns, entry.marks, strict=True))
        for column in [column for column, cell in marks.items() if cell in odd]:
            problem = f"data.source: the {column} of {entry.id} is {marks[column]!r}."
            listing.faults.add(problem, "Write 1, 0, or -1 if it is not known; or rename it with data.label_map.")
        present = {column for column, cell in marks.items() if truths[cell]}
        yield Marked(entry, present, {column for column, cell in marks.items() if truths[cell] is None})


def _is_unknown(value: str) -> bool:
    return value in ("", UNCERTAIN) or is_missing(value)


def _in_lists(entries: Sequence[Entry], known: Sequence[str], label_map: str) -> LabelSets:
    known_forms = set(map(comparable, known))
    if all(re.fullmatch(r'\[("[01]", )+"[01]"\]', entry.marks[0]) for entry in entries):
        entries = with_plain_lists(entries)
    by_cell = {cell: _split(cell, known_forms) for cell in {entry.marks[0] for entry in entries}}
    renamed = _renamed({label: label for labels in by_cell.values() for label in labels}, label_map)
    labels = list(names.numbered("labels", filter(None, renamed.values()), "data.source"))
    by_image: dict[tuple[str, str], tuple[Entry, set[str]]] = {}
    for entry in entries:
        _, present = by_image.setdefault((str(entry.image), entry.split), (entry, set()))
        present.update(renamed[label] for label in by_cell[entry.marks[0]])
    images = [Marked(entry, present, ()) for entry, present in by_image.values()]
    _refuse_joined(labels, known_forms)
    return LabelSets(labels, images)


def _split(cell: str, known: Collection[str]) -> list[str]:
    """Parts a cell at bars, semicolons or commas; and at spaces, if its words are labels and the whole is none."""
    if re.fullmatch(r'\[("[^"]*"(, )?)*\]', cell):
        parts = listed(cell)
    elif comparable(cell) in known:
        parts = [cell]
    else:
        parts = [part.strip(" '\"") for part in re.split("[|;,]", re.sub(r"^[\[({](.*)[\])}]$", r"\1", cell))]
    labels = []
    for part in filter(None, parts):
        are_words = comparable(part) not in known and all(comparable(word) in known for word in part.split())
        labels += part.split() if are_words else [part]
    return list(map(names.as_name, labels))


def _refuse_joined(labels: Sequence[str], known: Collection[str]) -> None:
    """Refuses a name that may be several labels, as its images would else count as having none of them."""
    joined = [
        label
        for label in labels
        if comparable(label) not in known and any(comparable(word) in known for word in re.split(r"[\s/+&]+", label))
    ]
    if joined:
        raise InputError(
            f"data.source: {first_few([repr(label) for label in joined])} may be one label or several. Put | between "
            f"labels; or if it is one, rename it or leave it out, as in --label-map='{joined[0]}='."
        )


def _renamed(values: Mapping[str, str], label_map: str) -> dict[str, str]:
    given = rules.renamings(label_map, "data.label_map")
    new_names = rules.renamed({value: [value] for value in sorted(set(values.values()))}, given, "data.label_map")
    kept = {value: name for value, name in new_names.items() if name != rules.ANYTHING}
    return {key: kept.get(value, value) for key, value in values.items()}
