"""A table's columns become attributes: numbers are binned, missing cells are named, and columns are crossed."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vitspur.data.formats import names, tables
from vitspur.data.formats.faults import Faults
from vitspur.data.records import MISSING, Column, is_missing
from vitspur.errors import InputError, first_few

# Up to this many different numbers stay as they are.
FEW_NUMBERS = 10
# So do as many as this, if they count up from 0 or 1 without a gap, as sites and cameras do.
MOST_CODES = 60
MAX_ATTRIBUTES = 100
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
CODE_HEADING = re.compile(r"(.*_)?(id|code|no|number)")


class Part(NamedTuple):
    column: str
    bins: int | None = None  # if the user said how many


# By the attribute's name: one column, or the several that it crosses.
Wanted = Mapping[str, Sequence[Part]]


def parse(text: str, is_column: Callable[[str], bool]) -> Wanted:
    """Parses `view,age:3,view+sex`. A column whose own name has one of those signs goes first."""

    def split(whole: str, sign: str) -> list[str]:
        return [whole] if sign not in whole or is_column(whole) else [*filter(None, map(str.strip, whole.split(sign)))]

    def part(item: str) -> Part:
        column, colon, bins = item.rpartition(":")
        return Part(column, int(bins)) if colon and re.fullmatch(r"\d\d?", bins) and not is_column(item) else Part(item)

    wanted = {}
    seen = set()
    for item in split(text, ","):
        parts = [part(piece) for piece in split(item, "+")]
        name = "+".join(piece.column for piece in parts)
        if not parts or tables.heading(name) in seen:
            raise InputError(f"The attributes {text!r} name {item} twice, or no column. List each once.")
        wanted[name] = parts
        seen.add(tables.heading(name))
    if len(wanted) > MAX_ATTRIBUTES:
        raise InputError(f"{len(wanted):,} attributes are over the limit of {MAX_ATTRIBUTES}.")
    return wanted


def columns_of(wanted: Wanted) -> list[str]:
    return list(dict.fromkeys(part.column for parts in wanted.values() for part in parts))


def build(
    wanted: Wanted, cells: Mapping[str, Sequence[str]], bins: int, key: str, faults: Faults
) -> tuple[list[Column], list[str]]:
    """Returns the attributes, and what the user must know of how they were read. `key` starts a message."""
    single: dict[Part, Column] = {}
    warnings: list[str] = []
    for part in dict.fromkeys(part for parts in wanted.values() for part in parts):
        texts = [cell or MISSING for cell in cells[part.column]]
        if binned := _binned(part, texts, bins):
            single[part] = binned
            ranges = first_few([value for value in binned.values if value != MISSING], 10)
            warnings.append(
                f"{part.column} holds numbers, so it was binned: {ranges}. {part.column}:0 keeps them apart."
            )
        else:
            numbers = names.numbered(f"values of {part.column}", texts, key, faults)
            single[part] = Column(part.column, tuple(numbers), np.array([numbers[text] for text in texts], int))
            warnings += _nearly_numeric(single[part])
        warnings += _missing(part.column, texts)
    return [_crossed(name, [single[part] for part in parts]) for name, parts in wanted.items()], warnings


def _is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(text)) and not THOUSANDS.fullmatch(text)


def _binned(part: Part, texts: Sequence[str], default: int) -> Column | None:
    """Returns the column in bins of about equally many images, or None if it is no quantity."""
    known = {text for text in set(texts) if not is_missing(text)}
    bins = default if part.bins is None else part.bins
    if not (bins and known and all(map(_is_number, known))):
        if part.bins:
            odd = first_few(sorted(text for text in known if not _is_number(text)))
            raise InputError(f"{part.column} cannot be binned, as it holds what is no plain number: {odd}.")
        return None
    number = {text: float(text.replace(",", ".")) for text in sorted(known)}
    are_codes = len(known) <= MOST_CODES and any(
        sorted(number.values()) == list(range(first, first + len(known))) for first in (0, 1)
    )
    if part.bins is None and (
        len(known) <= FEW_NUMBERS or are_codes or CODE_HEADING.fullmatch(tables.heading(part.column))
    ):
        return None
    values = np.array([number.get(text, np.nan) for text in texts])
    present = np.sort(values[~np.isnan(values)])
    written = {value: text for text, value in number.items()}
    starts = np.unique(present[np.arange(bins) * len(present) // bins])
    if len(starts) == 1 and bins > 1:  # Nearly all are the least number.
        starts = np.unique(present)[:2]
    ends = [*present[present.searchsorted(starts[1:]) - 1], present[-1]]
    ranges = [
        " to ".join(dict.fromkeys((written[start], written[end]))) for start, end in zip(starts, ends, strict=True)
    ]
    codes = np.where(np.isnan(values), len(starts), starts.searchsorted(values, side="right") - 1)
    if len(present) < len(values):
        ranges.append(MISSING)
    return Column(part.column, tuple(ranges), codes)


def _nearly_numeric(column: Column) -> list[str]:
    odd = [value for value in column.values if not (_is_number(value) or is_missing(value))]
    if not odd or len(column.values) - len(odd) <= max(FEW_NUMBERS, len(odd)):
        return []
    return [f"{column.name} was not binned, as it holds what is no plain number: {first_few(odd)}."]


def _missing(column: str, texts: Sequence[str]) -> list[str]:
    counts = {text: count for text, count in collections.Counter(texts).items() if is_missing(text)}
    if not counts:
        return []
    spelt = " and ".join(f"{count:,} {'empty' if text == MISSING else text}" for text, count in sorted(counts.items()))
    advice = "" if counts.keys() == {MISSING} else " If that is a real value, spell it out."
    return [
        f"{column} is missing in {sum(counts.values()):,} of {len(texts):,} rows ({spelt}). They form groups of their "
        f"own, which have no say in the verdict.{advice}"
    ]


def _crossed(name: str, parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    known = np.all([part.known for part in parts], axis=0)
    met, codes = np.unique(np.stack([part.codes for part in parts], axis=1)[known], axis=0, return_inverse=True)
    values = [" & ".join(part.values[code] for part, code in zip(parts, row, strict=True)) for row in met]
    all_codes = np.full(len(known), len(met))
    all_codes[known] = codes
    if not known.all():
        values.append(MISSING)
    return Column(name, tuple(values), all_codes)
