"""Two audits or runs on the same test images are compared, image by image."""

import collections
import csv
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitspur.errors import InputError, first_few
from vitspur.results import formats
from vitspur.results.audit_folder import BY_LABEL, RESULTS
from vitspur.stats import unit_bootstrap
from vitspur.stats.scored import numbered_units

PREDICTION_COLUMNS = ["id", "label", "attribute", "prediction"]


@dataclasses.dataclass(frozen=True)
class _Answer:
    """Holds one image's rows of a folder's tables."""

    id: str
    label: str
    prediction: str
    digest: str  # empty if the folder has no record of the image's content
    unit: str
    attributes: dict[str, str]


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Returns each figure of both, and the second's less the first's with a paired 95% interval."""
    first_results, before = _read(first)
    second_results, after = _read(second)
    by_content = all(answer.digest for answer in (*before, *after))
    if by_content:
        before.sort(key=lambda answer: (answer.digest, answer.label))
        after.sort(key=lambda answer: (answer.digest, answer.label))
    if odd := _unpaired(before, after, by_content):
        raise InputError(
            f"{first} and {second} are not of the same data: {len(odd):,} images are in only one, or have other pixels "
            f"or another label ({first_few(odd, 3)}). Audit both models with the same --data and settings."
        )
    units_before = [answer.unit for answer in before]
    units_after = [answer.unit for answer in after]
    if any(units_before) and any(units_after) and units_before != units_after:
        raise InputError(f"{first} and {second} have different units. Audit both with the same unit column.")
    units = numbered_units(units_before if any(units_before) else units_after)

    labels = _numbered([answer.label for answer in before])
    shared = [name for name in before[0].attributes if _values(before, name) == _values(after, name)]
    groupings = {f"/{name}": _numbered(_values(before, name)) * len(labels) + labels for name in shared}
    right = np.array([[answer.label == answer.prediction for answer in side] for side in (before, after)])
    figures = {
        name: {"first": before, "second": after, "difference": gap.value, "interval": [gap.low, gap.high]}
        for name, (before, after, gap) in unit_bootstrap.compare(right, labels, groupings, units).items()
    }
    return {
        "count": len(labels),
        "paired_by": "content" if by_content else "path",
        "units": None if units is None else int(units.max()) + 1,
        "verdicts": [first_results["verdict"], second_results["verdict"]],
        "average": figures["average"],
        "balanced_accuracy": figures["balanced_accuracy"],
        "worst_group": {name: figures[f"/{name}"] for name in shared},
        "not_compared": sorted({*before[0].attributes, *after[0].attributes} - {*shared}),
    }


def _numbered(names: Sequence[Any]) -> np.ndarray:
    return np.unique(names, return_inverse=True)[1]


def _values(answers: Sequence[_Answer], attribute: str) -> list[str | None]:
    return [answer.attributes.get(attribute) for answer in answers]


def _unpaired(before: Sequence[_Answer], after: Sequence[_Answer], by_content: bool) -> list[str]:
    """Returns the ids of the images that have no partner."""

    def key(answer: _Answer) -> tuple[str, str]:
        return answer.digest if by_content else answer.id, answer.label

    surplus = collections.Counter(map(key, before))
    surplus.subtract(map(key, after))
    if odd := {answer.id for answer in (*before, *after) if surplus[key(answer)]}:
        return sorted(odd)
    pairs = zip(before, after, strict=True)
    return sorted(
        {image.id for image, other in pairs if image.digest and other.digest and image.digest != other.digest}
    )


def _read(folder: Path) -> tuple[dict[str, Any], list[_Answer]]:
    """Returns the results, and the answers in the order of their ids."""
    table = folder / "predictions" / "test.csv"
    if (folder / BY_LABEL).is_dir():
        raise InputError(f"{folder} is an audit of several labels. Compare one label's folders, in {BY_LABEL}/.")
    if not ((folder / RESULTS).is_file() and table.is_file()):
        raise InputError(f"{folder} holds no finished audit or run with predictions/test.csv.")
    results = formats.read_results(folder / RESULTS)
    header, rows = _read_table(table, len(PREDICTION_COLUMNS))
    if header != PREDICTION_COLUMNS or len(rows) != results["splits"]["test"]["count"]:
        raise InputError(f"{table} is not the table that {RESULTS} is of. Run the audit again.")
    answers = [_Answer(name, label, prediction, "", "", {}) for name, label, _, prediction in rows]

    digests = folder / "analyses" / "digests_test.csv"
    if digests.exists():
        _, listed = _read_beside(digests, answers)
        answers = [dataclasses.replace(answer, digest=row[1]) for answer, row in zip(answers, listed, strict=True)]

    attributes = folder / "analyses" / "attributes_test.csv"
    if attributes.exists():
        (_, _, *names), listed = _read_beside(attributes, answers)
        answers = [
            dataclasses.replace(answer, unit=unit, attributes=dict(zip(names, values, strict=True)))
            for answer, (_, unit, *values) in zip(answers, listed, strict=True)
        ]
    elif any(attribute for _, _, attribute, _ in rows):
        for answer, (_, _, attribute, _) in zip(answers, rows, strict=True):
            answer.attributes["attribute"] = attribute
    return results, answers


def _read_beside(path: Path, answers: Sequence[_Answer]) -> tuple[list[str], list[list[str]]]:
    """Reads a further table of the same images."""
    header, rows = _read_table(path)
    if [row[0] for row in rows] != [answer.id for answer in answers]:
        raise InputError(f"{path} does not list the images of predictions/test.csv. Run the audit again.")
    return header, rows


def _read_table(path: Path, width: int | None = None) -> tuple[list[str], list[list[str]]]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = (row[:width] for row in csv.reader(file))
        if any(len(row) != len(header) for row in rows):
            raise ValueError("its rows differ in length")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error}). Run the audit again.") from None
    return header, sorted(rows)
