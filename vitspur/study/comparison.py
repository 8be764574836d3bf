"""One model is compared with each of the others, under otherwise equal settings."""

import collections
import csv
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vitspur.data.preparation import TINY
from vitspur.errors import InputError
from vitspur.results import predictions
from vitspur.stats import bootstrap
from vitspur.stats.intervals import effective_sizes
from vitspur.stats.scored import numbered_units
from vitspur.study import labels
from vitspur.study.metrics import METRICS
from vitspur.study.summary import Finished
from vitspur.study.tables import StudyTable

NOTE = (
    "Points of test accuracy, with 95% percentile intervals from a paired bootstrap: each of "
    f"{bootstrap.DRAWS:,} draws resamples every group's images, the same for both models, and each model's seeds. "
    "Few seeds understate the spread between seeds, and one seed ignores it. "
    "No allowance is made for the number of rows."
)


def compare(baseline: str, finished: Sequence[Finished]) -> tuple[StudyTable, list[dict[str, Any]]] | None:
    """Returns the table and its rows as numbers, or None if the baseline has no finished rival."""
    settings: dict[tuple[Any, ...], dict[str, list[Finished]]] = collections.defaultdict(dict)
    for done in finished:
        if "test" in done.results["splits"]:
            others = tuple(item for item in done.run.keys.items() if item[0] != "model.name")
            settings[others].setdefault(done.run.config.model.name, []).append(done)

    records = []
    notes = [NOTE]
    for others, models in settings.items():
        for rival in [model for model in models if model != baseline and baseline in models]:
            try:
                differences = _differences(models[baseline], models[rival])
            except InputError as error:
                notes.append(f"{baseline} and {rival} are not compared: {error}")
                continue
            seeds = f"{len(models[baseline])} and {len(models[rival])}"
            counts = [group["count"] for group in models[baseline][0].results["splits"]["test"]["groups"].values()]
            for metric, difference in differences.items():
                which = {"model": baseline, "minus": rival, **dict(others), "metric": metric}
                gap = {"difference": difference.value, "low": difference.low, "high": difference.high}
                records.append(which | gap | {"seeds": seeds, "verdict": verdict(difference, counts)})
    if not records and not notes[1:]:
        return None
    keys = list(itertools.takewhile(lambda key: key != "metric", records[0])) if records else []
    header = [
        *map(labels.heading, keys),
        "metric",
        "difference",
        "95% interval",
        "seeds",
        "the gap is",
    ]
    lines = [_line(record, keys) for record in records]
    return StudyTable("Differences between models", header, lines, [], notes, len(keys) + 1), records


def verdict(difference: bootstrap.Difference, group_counts: Sequence[int]) -> str:
    if difference.low <= 0 <= difference.high:
        return "within the noise"
    # Resampling a few images understates their noise, down to an interval of no width.
    return "unclear: tiny groups" if any(0 < count < TINY["test"] for count in group_counts) else "beyond the noise"


def _line(record: dict[str, Any], keys: Sequence[str]) -> Sequence[str]:
    value, low, high = (f"{100 * record[part]:+.1f}" for part in ("difference", "low", "high"))
    which = [labels.of_value(record[key]) for key in keys]
    return [*which, METRICS[record["metric"]].heading, value, f"{low} to {high}", record["seeds"], record["verdict"]]


def _differences(first: Sequence[Finished], second: Sequence[Finished]) -> dict[str, bootstrap.Difference]:
    images, right = zip(*map(_marks, (*first, *second)), strict=True)
    if any(others != images[0] for others in images):
        raise InputError("their runs were not tested on the same images.")
    groups = np.unique([f"{label}\n{attribute}" for _, label, attribute in images[0]], return_inverse=True)[1]
    gaps = bootstrap.paired_difference(np.array(right[: len(first)]).T, np.array(right[len(first) :]).T, groups)
    if "units" not in first[0].results["splits"]["test"]:
        return gaps
    # The draws are of images, so the intervals widen by the largest design effect, overall or in a group.
    units = numbered_units([row["unit"] for row in predictions.read(first[0].folder.analyses / "attributes_test.csv")])
    growth = max(
        len(groups) / effective_sizes(0 * groups, units, 1)[0],
        *np.bincount(groups) / effective_sizes(groups, units, groups.max() + 1),
    )
    return {
        name: bootstrap.Difference(*(gap.value + math.sqrt(growth) * (end - gap.value) for end in gap))
        for name, gap in gaps.items()
    }


def _marks(done: Finished) -> tuple[list[tuple[str, str, str]], list[bool]]:
    """Returns the test images, and which of them the run got right."""
    path = done.folder.predictions / "test.csv"
    result = done.results["splits"]["test"]
    try:
        rows = predictions.read(path)
        right = [row["prediction"] == row["label"] for row in rows]
        if len(right) != result["count"] or sum(right) != sum(group["correct"] for group in result["groups"].values()):
            raise ValueError("it does not agree with results.json")
        return [(row["id"], row["label"], row["attribute"]) for row in rows], right
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise InputError(f"cannot use {path} ({error}). Delete it, and `vitspur eval` writes it again.") from None
