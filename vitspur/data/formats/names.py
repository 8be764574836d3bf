"""The user's names for classes and attribute values are tidied and numbered here."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from unicodedata import category, normalize

from vitspur.data.formats.faults import Faults
from vitspur.data.records import MISSING, is_missing
from vitspur.errors import InputError

TRUTHS = {"true": True, "1": True, "false": False, "0": False}
MAX_GROUPS = 100_000
# Evaluation counts images by class, attribute value and predicted class.
MAX_CONFUSION_CELLS = 100_000_000


@functools.lru_cache(maxsize=4096)  # A column repeats few names.
def as_name(cell: str) -> str:
    """Strips from whole numbers the decimals or the exponent that pandas, NumPy and spreadsheets give them."""
    if re.fullmatch(r"-?\d+[.,]00?|-?\d([.,]\d+)?[eE]\+0\d", cell):
        number = Decimal(cell.replace(",", "."))
        return f"{number.to_integral():f}" if number == number.to_integral() else cell
    return normalize("NFC", cell)  # macOS stores é as e and an accent.


def truths_like(answers: Sequence[str], classes: Collection[str]) -> Sequence[str]:
    """Spells True and False as 1 and 0, or the reverse, if that is how the classes are spelt."""
    spelt = {TRUTHS.get(name.lower()): name for name in classes}
    if None in spelt or len(spelt) < len(classes):
        return answers
    if len(spelt) == 1:  # Only one of the two occurs.
        ((truth, name),) = spelt.items()
        spelt[not truth] = str(int(not truth)) if name.isdecimal() else str(not truth)
    return [spelt.get(TRUTHS.get(answer.lower()), answer) for answer in answers]


def look(name: str) -> str:
    """Returns the form in which names that differ only in letter case, spacing or encoding are equal."""
    return " ".join(normalize("NFKC", name).casefold().split())


def as_unit(cell: str) -> str:
    """Returns the unit that a cell names, however it is spelt, or nothing if it is missing."""
    return "" if is_missing(cell) else look(as_name(cell))


def numbered(kind: str, values: Iterable[str], key: str, faults: Faults | None = None) -> dict[str, int]:
    """Numbers the names: whole numbers first, by value, then the rest alphabetically. `key` starts a message.

    Unless `faults` takes them, names that cannot stand are refused.
    """
    names = sorted(set(values), key=_rank)
    seen: dict[str, str] = {}
    problems = Faults() if faults is None else faults
    for name in names:
        if name != name.strip() or any(category(letter) in ("Cc", "Zl", "Zp") for letter in name):
            problem = f"{key}: among the {kind}, {name!r} has a line break, a control character or a stray space."
            problems.add(problem, "Remove it.")
        elif re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", name):
            problems.add(f"{key}: among the {kind}, {name} is a spreadsheet's error.", "Mend its formula.")
        elif (other := seen.setdefault(look(name), name)) != name:
            problem = f"{key}: the {kind} {other!r} and {name!r} differ only in letter case, spacing or encoding."
            problems.add(problem, "Spell them alike, or further apart.")
    if faults is None:
        problems.refuse(key)
    return {name: number for number, name in enumerate(names)}


def _rank(name: str) -> tuple[int, int, str]:
    if name.isdecimal():
        return 0, len(name), name
    return 2 if name == MISSING else 1, 0, name


def other_order(classes: Sequence[str]) -> list[str]:
    """Returns the classes as another common way to sort them has them, or nothing if all ways agree."""

    def natural(name: str) -> list[str]:
        return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]

    orders = [sorted(classes), sorted(classes, key=str.casefold), sorted(classes, key=natural)]
    return next((order for order in orders if order != list(classes)), [])


def check_groups(classes: Collection[str], attributes: Collection[str], key: str) -> None:
    groups = len(classes) * len(attributes)
    if groups > MAX_GROUPS or groups * len(classes) > MAX_CONFUSION_CELLS:
        raise InputError(
            f"{key}: {len(classes):,} classes and {len(attributes):,} attribute values are over the limit of "
            f"{MAX_GROUPS:,} groups, or of {MAX_CONFUSION_CELLS:,} for groups times classes. Check the columns."
        )
    if len({f"{label}/{attribute}" for label in classes for attribute in attributes}) < groups:
        raise InputError(f"{key}: two groups would have one name, class/attribute. Take / out of the names.")
