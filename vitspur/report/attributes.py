"""Each attribute has its section of the report, and one table ranks them all."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from vitspur.report import figures
from vitspur.report.sections import Section
from vitspur.report.tables import Table, abridged, accuracy_table
from vitspur.report.verdicts import WORDS, figures_table

FIGURES = tuple(f"attribute_{number}" for number in range(1, 11))
MAX_ROWS = 500  # of a table on the page
MAX_MATRIX = 12  # classes
METRICS_NOTE = (
    "The majority baseline is the accuracy of always answering the commonest class. Balanced accuracy gives each class "
    "the same weight. AUROC is how well the scores rank the images, from 50% for chance to 100%. Calibration error is "
    "the mean gap between the model's confidence and its accuracy."
)

Results = Mapping[str, Any]


def plots(results: Results) -> dict[str, Callable[[Results], Figure]]:
    """Returns a figure for each of the strongest attributes, unless the main groups' figure is the same."""
    split, found = results["judged_on"], dict[str, Callable[[Results], Figure]]()
    for name, attribute in zip(FIGURES, results["attributes"].values(), strict=False):
        if (result := attribute["splits"][split])["groups"] != results["splits"][split]["groups"]:
            found[name] = functools.partial(lambda result, _: figures.group_accuracy(result, split), result)
    return found


def sections(results: Results) -> list[Section]:
    if not results.get("verdict"):
        return []
    split, parts = results["judged_on"], []
    for place, (name, attribute) in enumerate(results["attributes"].items()):
        result = attribute["splits"][split]
        tables = [accuracy_table(f"Accuracy by class/{name}", result, MAX_ROWS)]
        tables.append(figures_table(f"Metrics by {name}", name, result["values"]))
        title = f"{name}: {WORDS[attribute['verdict']].lower()}"
        pictures = FIGURES[place : place + 1] if result["groups"] != results["splits"][split]["groups"] else ["groups"]
        parts.append(Section(title, attribute["finding"], pictures, tables))
    tables = [figures_table("Metrics", "split", results["splits"]), _confusion(results["splits"][split], split)]
    return [*parts, Section("Metrics", tables=tables, notes=[METRICS_NOTE])]


def _confusion(result: Results, split: str) -> Table:
    classes, matrix = list(result["predicted"]), result["confusion"]
    if len(classes) <= MAX_MATRIX:
        rows: list[Sequence[str]] = [
            [label, *(f"{answers.get(name, 0):,}" for name in classes)] for label, answers in matrix.items()
        ]
        return Table(f"Confusion matrix on {split}", ["class", *(f"says {name}" for name in classes)], rows, [])
    cells = [(label, name, count) for label, row in matrix.items() for name, count in row.items() if name != label]
    cells.sort(key=lambda cell: -cell[2])
    listed = Table(
        f"Confusions on {split}", ["class", "taken for", "images"], [[*one[:2], f"{one[2]:,}"] for one in cells], []
    )
    return abridged(listed, 40, which="commonest")
