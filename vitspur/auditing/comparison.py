"""Two audits or runs on the same test images are compared, image by image."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitspur import files
from vitspur.analysis import paired
from vitspur.analysis.scored import numbered_units
from vitspur.auditing.folder import FORMAT_VERSION, RESULTS
from vitspur.errors import InputError, first_few


class _Side(NamedTuple):
    results: dict[str, Any]
    # Each has its images in the order of their ids.
    columns: dict[str, list[str]]  # of the predictions
    units: list[str]
    attributes: dict[str, list[str]]


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Returns each figure of both, and the second's less the first's with a paired 95% interval."""
    one, other = _read(first), _read(second)
    listed = [set(zip(side.columns["id"], side.columns["label"], strict=True)) for side in (one, other)]
    if odd := sorted({name for name, _ in listed[0] ^ listed[1]}):
        raise InputError(
            f"{first} and {second} are not of the same data: {len(odd):,} images are in only one, or have another "
            f"label ({first_few(odd, 3)}). Audit both models with the same --data and settings."
        )
    if any(one.units) and any(other.units) and one.units != other.units:
        raise InputError(f"{first} and {second} have different units. Audit both with the same unit column.")
    labels = np.unique(one.columns["label"], return_inverse=True)[1]
    shared = [name for name, values in one.attributes.items() if other.attributes.get(name) == values]
    groupings = {
        f"/{name}": np.unique(one.attributes[name], return_inverse=True)[1] * len(labels) + labels for name in shared
    }
    right = np.array([np.equal(side.columns["label"], side.columns["prediction"]) for side in (one, other)])
    units = numbered_units(one.units if any(one.units) else other.units)
    figures = {
        name: {"first": before, "second": after, "difference": gap.value, "interval": [gap.low, gap.high]}
        for name, (before, after, gap) in paired.compare(right, labels, groupings, units).items()
    }
    return {
        "count": len(labels),
        "units": None if units is None else int(units.max()) + 1,
        "verdicts": [side.results.get("verdict") for side in (one, other)],
        **{name: figures[name] for name in ("average", "balanced_accuracy")},
        "worst_group": {name: figures[f"/{name}"] for name in shared},
        "not_compared": sorted({*one.attributes, *other.attributes} - {*shared}),
    }


def _read(folder: Path) -> _Side:
    table, beside = folder / "predictions" / "test.csv", folder / "analyses" / "attributes_test.csv"
    if not ((folder / RESULTS).is_file() and table.is_file()):
        raise InputError(f"{folder} holds no finished audit or run with predictions/test.csv.")
    results = files.read_json(folder / RESULTS)
    files.check_version(folder / RESULTS, results, FORMAT_VERSION)
    columns = dict(_columns(table, 4))
    if (
        list(columns) != ["id", "label", "attribute", "prediction"]
        or len(columns["id"]) != results["splits"]["test"]["count"]
    ):
        raise InputError(f"{table} is not the table that {RESULTS} is of. Run the audit again.")
    if not beside.exists():  # The run is older than that table.
        return _Side(results, columns, [], {"attribute": columns["attribute"]} if any(columns["attribute"]) else {})
    (_, ids), (_, units), *attributes = _columns(beside)
    if ids != columns["id"]:
        raise InputError(f"{beside} does not list the images of {table}. Run the audit again.")
    return _Side(results, columns, units, dict(attributes))


def _columns(path: Path, width: int | None = None) -> list[tuple[str, list[str]]]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = (row[:width] for row in csv.reader(file))
        return [(name, cells) for name, *cells in zip(header, *sorted(rows), strict=True)]
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error}). Run the audit again.") from None
