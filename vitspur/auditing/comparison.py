"""Two audits or runs on the same test images are compared, image by image."""

import collections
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
    digests: list[str]  # empty for an image that was not there, and in older folders

    def by_content(self) -> "_Side":
        keys = list(zip(self.digests, self.columns["label"], strict=True))
        order = sorted(range(len(keys)), key=keys.__getitem__)

        def ordered(cells: list[str]) -> list[str]:
            return [cells[row] for row in order] if cells else []

        return _Side(
            self.results,
            {name: ordered(cells) for name, cells in self.columns.items()},
            ordered(self.units),
            {name: ordered(cells) for name, cells in self.attributes.items()},
            ordered(self.digests),
        )


def compare(first: Path, second: Path) -> dict[str, Any]:
    """Returns each figure of both, and the second's less the first's with a paired 95% interval."""
    one, other = _read(first), _read(second)
    by_content = all(one.digests) and all(other.digests)
    if by_content:
        one, other = one.by_content(), other.by_content()
    if odd := _unpaired(one, other, by_content):
        raise InputError(
            f"{first} and {second} are not of the same data: {len(odd):,} images are in only one, or have other pixels "
            f"or another label ({first_few(odd, 3)}). Audit both models with the same --data and settings."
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
        "paired_by": "content" if by_content else "path",
        "units": None if units is None else int(units.max()) + 1,
        "verdicts": [side.results.get("verdict") for side in (one, other)],
        **{name: figures[name] for name in ("average", "balanced_accuracy")},
        "worst_group": {name: figures[f"/{name}"] for name in shared},
        "not_compared": sorted({*one.attributes, *other.attributes} - {*shared}),
    }


def _unpaired(one: _Side, other: _Side, by_content: bool) -> list[str]:
    """Returns the ids of the images that have no partner."""
    keys = [
        list(zip(side.digests if by_content else side.columns["id"], side.columns["label"], strict=True))
        for side in (one, other)
    ]
    counts = collections.Counter(keys[0])
    counts.subtract(keys[1])
    named = zip([*one.columns["id"], *other.columns["id"]], [*keys[0], *keys[1]], strict=True)
    odd = {name for name, key in named if counts[key]}
    if not (odd or by_content):
        pairs = zip(one.columns["id"], one.digests, other.digests, strict=True)
        odd = {name for name, first, second in pairs if first and second and first != second}
    return sorted(odd)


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
    contents = folder / "analyses" / "digests_test.csv"
    digests = _beside(contents, columns["id"])[0][1] if contents.exists() else [""] * len(columns["id"])
    if not beside.exists():  # The run is older than that table.
        only = {"attribute": columns["attribute"]} if any(columns["attribute"]) else {}
        return _Side(results, columns, [], only, digests)
    (_, units), *attributes = _beside(beside, columns["id"])
    return _Side(results, columns, units, dict(attributes), digests)


def _beside(path: Path, ids: list[str]) -> list[tuple[str, list[str]]]:
    """Returns the columns of a further table of the same images, less their ids."""
    (_, listed), *others = _columns(path)
    if listed != ids:
        raise InputError(f"{path} does not list the images of predictions/test.csv. Run the audit again.")
    return others


def _columns(path: Path, width: int | None = None) -> list[tuple[str, list[str]]]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = (row[:width] for row in csv.reader(file))
        return [(name, cells) for name, *cells in zip(header, *sorted(rows), strict=True)]
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error}). Run the audit again.") from None
