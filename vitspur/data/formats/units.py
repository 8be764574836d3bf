"""A table may say which images belong together. A column that plainly does so is used without being named."""

import re
from collections.abc import Sequence

from vitspur.data.formats import names, tables
from vitspur.errors import InputError, first_few

_ID = r"_?(id|uid|no|nr|num|number|name|code|key|hash|identifier|#)|_?instance_?uid"
_ANONYMOUS = r"((anon[a-z]*|deid[a-z]*|pseudo[a-z]*|hashed|masked|encrypted|study)_?)?"
_PEOPLE = r"patient|participant|mrn|medical_?record|nhs|pid|ptid|(pat|pt|subj?|subject|person|donor|chart)(?=.+)"
_OTHERS = (
    r"subject|subj|person|individual|animal|user|photographer|author|video|clip|sequence|seq|session|study|series"
    r"|exam|case|lesion|specimen|slide|identity|unit|accession|encounter"
)
PERSON = re.compile(rf"{_ANONYMOUS}({_PEOPLE})({_ID})?")
NUMBERED = re.compile(rf"({_OTHERS})({_ID})|group_?id")
# Such a word may as well head a category: a `subject` of birds, an `animal` that is a cat.
BARE = re.compile(_OTHERS)
MANY_NAMES = 20


def likely_columns(header: Sequence[str]) -> list[str]:
    kinds = (PERSON, NUMBERED, BARE)
    return [name for name in header if header.count(name) == 1 and any(kind.fullmatch(name) for kind in kinds)]


def chosen(rows: Sequence[tables.Row], columns: Sequence[str], setting: str) -> tuple[str, list[str]]:
    """Returns the one of `columns` that holds the units, or nothing, and what to tell the user."""
    cells = {column: [names.as_unit(row.cells[column]) for row in rows] for column in columns}
    shared = [column for column in columns if 1 < len(_distinct(cells[column])) < sum(map(bool, cells[column]))]
    plain = [column for column in shared if _holds_ids(column, _distinct(cells[column]))]
    if not plain:
        return "", [
            f"The column {column} was not used. If rows that share its value belong together, set {setting}={column}."
            for column in shared
        ]
    # A patient's studies, and a study's series, lie within them.
    candidates = list(filter(PERSON.fullmatch, plain)) or plain
    widest = min(candidates, key=lambda column: len(_distinct(cells[column])))
    if not all(_lies_within(cells[column], cells[widest]) for column in candidates):
        raise InputError(
            f"{rows[0].path}: each of {first_few(candidates)} says which images belong together, and they differ. "
            f"Pick one with {setting}, or set it to none."
        )
    return widest, [
        f"Images that share their {widest} count as one unit, and stay in one split or fold. "
        f"{setting}=none counts each by itself."
    ]


def _distinct(cells: Sequence[str]) -> set[str]:
    return set(cells) - {""}


def _holds_ids(column: str, values: set[str]) -> bool:
    if not BARE.fullmatch(column):
        return not values <= {"0", "1", "true", "false", "yes", "no"} or bool(re.search(f"({_ID})$", column))
    return len(values) >= MANY_NAMES or (len(values) > 2 and all(re.search(r"\d", value) for value in values))


def _lies_within(inner: Sequence[str], outer: Sequence[str]) -> bool:
    pairs = {pair for pair in zip(inner, outer, strict=True) if all(pair)}
    return len(pairs) == len({value for value, _ in pairs})


def empty(units: Sequence[str], column: str) -> list[str]:
    count = units.count("")
    return [f"{column} is missing in {count:,} rows. Each of them counts as a unit of its own."] if count else []


def holds_people(column: str, cells: Sequence[str]) -> bool:
    return bool(PERSON.fullmatch(column)) and _holds_ids(column, _distinct(cells))


def pseudonyms(column: str, cells: Sequence[str]) -> dict[str, str]:
    """Returns a name for each id that tells nothing of it, for an attribute whose values a report would show."""
    ids = dict.fromkeys(cell for cell in cells if names.as_unit(cell))
    return {cell: f"{column} #{number}" for number, cell in enumerate(ids, start=1)}
